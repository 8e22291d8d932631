"""What reading decided from a file's content. A run stores it, and reads later files by it."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")
