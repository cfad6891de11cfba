"""The CLI's way to the API and the network, which keeps the key out of the agent's reach."""

from ._gateway import Gateway

__all__ = ["Gateway"]
