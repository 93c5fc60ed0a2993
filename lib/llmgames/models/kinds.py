"""Which backend serves a model."""

from llmgames.models.backend import Backend
from llmgames.models.embedded import Embedded
from llmgames.models.endpoint import Endpoint
from llmgames.models.model import PYTHON, Model


def backend_for(model: Model) -> Backend:
    if model.address == PYTHON:
        from llmgames.models.chat import Chat  # only a Python object pays for importing LangChain

        return Chat(model)
    return Embedded(model) if model.is_local else Endpoint(model)
