"""What the agent puts to a person: its questions, and its plan."""

import msgspec

from ..values.base import CamelValue, Value


class QuestionOption(Value, frozen=True):
    """An answer that the agent suggests."""

    label: str
    description: str = ""


class Question(CamelValue, frozen=True):
    """A question from the agent. Answer with an option's label, several of them, or any text."""

    text: str = msgspec.field(name="question")
    header: str = ""
    options: list[QuestionOption] = []
    multi_select: bool = False


class Plan(Value, frozen=True):
    """The plan that the agent wants approved, and the file that it wrote it to."""

    text: str = msgspec.field(default="", name="plan")
    path: str | None = msgspec.field(default=None, name="planFilePath")
