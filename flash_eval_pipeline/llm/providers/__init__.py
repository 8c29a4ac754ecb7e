"""The providers, a module each, and how a contract's entry becomes an address with credentials."""

import os
from importlib import import_module
from typing import cast
from urllib.parse import urlsplit

from flash_eval_pipeline.core.contract.models import Model, Settings, address_problem
from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.llm.providers.base import Endpoint, Provider
from flash_eval_pipeline.llm.weights import local_weights


def provider_of(model: Model) -> Provider:
    return cast(Provider, import_module(f"{__name__}.{model.provider}"))


def address_of(model: Model) -> str:
    provider = provider_of(model)
    return (model.base_url or os.environ.get(provider.ADDRESS_ENV) or provider.ADDRESS).rstrip("/")


def check_settings(key: str, model: Model, settings: Settings) -> None:
    if problem := provider_of(model).problem_with(settings):
        raise FlashEvalError(f"models.{key}: provider '{model.provider}' {problem}")


def endpoint_of(key: str, model: Model) -> Endpoint:
    """The model's address and secrets, or a message about what is missing."""
    if model.provider == "local":
        return Endpoint("", model.model or "", None, {}, local_weights(key, model))
    provider, address = provider_of(model), address_of(model)
    if problem := address_problem(address):
        raise FlashEvalError(f"models.{key}: {provider.ADDRESS_ENV}: {problem}.")
    own_server = model.base_url and urlsplit(address).hostname != urlsplit(provider.ADDRESS).hostname
    if model.api_key_env:
        api_key = _secret(key, "its API key", model.api_key_env)
    elif own_server and provider.OTHERS_SERVE_IT:
        api_key = None
    else:
        api_key = _secret(key, "its API key", *provider.KEY_ENVS)
    headers = {name: _secret(key, f"its {name} header", env) for name, env in model.headers_env.items()}
    return Endpoint(address, model.model or "", api_key, headers)


def _secret(key: str, purpose: str, *variables: str) -> str:
    for variable in variables:
        if value := os.environ.get(variable, "").strip():
            if not (value.isascii() and value.isprintable()):
                raise FlashEvalError(f"{variable} holds a character that a header cannot. Copy it again.")
            return value
    raise FlashEvalError(
        f"Model '{key}' needs {purpose} in {' or '.join(variables)}, which is not set. "
        "Export it, or put it in a .env file beside the contract."
    )
