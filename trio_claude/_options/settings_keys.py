"""The keys of the CLI's settings that guard something. It ignores a misspelt one in silence."""

from __future__ import annotations

from collections.abc import Mapping

from .._errors import OptionsError, nearest

_KEYS = {
    "": "permissions sandbox hooks env model",
    "permissions": "allow deny ask defaultMode additionalDirectories",
    "sandbox": (
        "enabled failIfUnavailable autoAllowBashIfSandboxed allowUnsandboxedCommands network "
        "filesystem credentials ignoreViolations enableWeakerNestedSandbox "
        "allowNestedUserNamespaces allowNewRepositories enableWeakerNetworkIsolation "
        "allowAppleEvents limits excludedCommands allowManagedExcludedCommandsOnly ripgrep "
        "bwrapPath socatPath"
    ),
    "network": (
        "covers allowedDomains deniedDomains allow ask deny trustGitOverSsh strictAllowlist "
        "allowManagedDomainsOnly allowUnixSockets allowAllUnixSockets allowLocalBinding "
        "allowLocalPorts allowMachLookup httpProxyPort socksProxyPort tlsTerminate"
    ),
    "filesystem": (
        "allowWrite denyWrite denyRead allowRead allowManagedReadPathsOnly allow deny ask disabled"
    ),
    "credentials": "preset files envVars allowPlaintextInject awsPairs sigv4",
}


def refuse_misspelt(name: str, value: object, section: str = "", *, strict: bool = False) -> None:
    """Refuse a key that is nearly a known one; with `strict`, any that is not known."""
    if not isinstance(value, Mapping) or section not in _KEYS:
        return
    known = _KEYS[section].split()
    for key, item in value.items():
        if key in known:
            refuse_misspelt(f"{name}[{key!r}]", item, key, strict=strict)
        elif (close := nearest(key, known, 0.6 if strict else 0.8)) or strict:
            advice = f"Did you mean {close[0]!r}?" if close else "If it is new, put it in settings."
            raise OptionsError(f"{name} has the key {key!r}, which the CLI would ignore. {advice}")
