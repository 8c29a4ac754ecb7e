"""`serve`: the proxy."""

from typing import Annotated

import typer

from flash_eval_pipeline.cli.shell import ContractOption, tell

app = typer.Typer()


@app.command()
def serve(
    port: Annotated[int, typer.Option("--port", min=0, max=65535, help="0 takes any free one.")] = 4000,
    host: Annotated[str, typer.Option("--host", help="The address to listen on. There is no TLS.")] = "127.0.0.1",
    workers: Annotated[int, typer.Option("--workers", min=1, max=256, help="Processes; about one for each core.")] = 1,
    contract_file: ContractOption = None,
) -> None:
    """Serve the surfaces over OpenAI's and Anthropic's APIs. Callers' API key is FLASH_EVAL_SERVE_TOKEN."""
    from flash_eval_pipeline.serve.proxy.server import run_proxy

    run_proxy(contract_file, host, port, workers, tell)
