"""What `Options.gateway` holds. `trio_claude.gateway` has the class, and is loaded only if used."""

from abc import ABC, abstractmethod
from collections.abc import Mapping


class BaseGateway(ABC):
    """The base of `trio_claude.gateway.Gateway`."""

    @abstractmethod
    def _refuse_env(self, env: Mapping[str, str | None]) -> None:
        """Raise `OptionsError` if it cannot serve a CLI with these variables."""

    @abstractmethod
    def _idle(self) -> "BaseGateway":
        """One for a CLI that is asked nothing, and so needs no key, API or cassette."""
