"""An OpenAI-compatible model. Small servers leave out bookkeeping that pydantic-ai insists on and no judge needs."""

import json
from typing import Any

from pydantic_ai.models.openai import OpenAIChatModel


class ChatModel(OpenAIChatModel):
    def validate_completion(self, response: Any) -> Any:
        _fill(response, id="", model=self.model_name, object="chat.completion")
        _fill(response.usage, prompt_tokens=0, completion_tokens=0, total_tokens=0)
        for index, choice in enumerate(response.choices or ()):
            message = getattr(choice, "message", None)
            _fill(choice, index=index)
            _fill(message, role="assistant")
            for call in getattr(message, "tool_calls", None) or ():
                _fill(call, id="", type="function")
                if (function := getattr(call, "function", None)) and isinstance(function.arguments, dict):
                    function.arguments = json.dumps(function.arguments)
        return super().validate_completion(response)


def _fill(record: Any, **defaults: Any) -> None:
    for name, value in defaults.items():
        if getattr(record, name, value) is None:
            setattr(record, name, value)
