"""What `Options.gateway` holds. `trio_claude.gateway` has the class, and is loaded only if used."""


class BaseGateway:
    """The base of `trio_claude.gateway.Gateway`."""
