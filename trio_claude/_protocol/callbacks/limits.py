"""Where the CLI cuts what it passes to the model, and the ways round. It counts UTF-16 units."""

from __future__ import annotations

from ..errors import BufferLimitError

RESULT = 500_000  # the most that it can be told to pass on
RESULT_WITH_IMAGES = 40_000
IMAGE, ALL_WITH_IMAGES = 6_600, 100_000  # what it counts each as, when it drops large ones
ERROR = 11_024
RESOURCE = 50_000
DESCRIPTION = 2_048  # and a server's instructions; twice this in later releases
HOOK_CONTEXT = 10_000
HOOK_DENIAL = 50_000

RESULT_META = {"anthropic/maxResultSizeChars": RESULT}
DESCRIPTION_VARIABLE = "CLAUDE_CODE_MAX_MCP_DESCRIPTION_LENGTH"
ANY_DESCRIPTION = "100000000"


def length(text: str) -> int:
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def refuse_over(limit: int, size: int, who: str) -> None:
    if size > limit:
        raise BufferLimitError(
            f"{who} {size:,} characters, and the CLI would cut what is over {limit:,}. "
            "Return less, or write it to a file and return the path."
        )
