"""Spread prompts over a Dask cluster: python dask_batch.py PROMPTS_FILE [SCHEDULER_ADDRESS]

The file has one prompt a line. Without an address, two local workers are started. It needs
distributed and tqdm, and each worker needs trio-claude, the CLI and a key.

Dask runs a prompt again when its worker dies, and the agent then repeats its side effects: edits,
commands and spending. Send only prompts that are safe to repeat.
"""

import sys
from pathlib import Path

import trio
from distributed import Client, as_completed
from tqdm import tqdm

from trio_claude import ClaudeError, Options, ResultMessage, ask


def run_prompt(prompt: str, options: Options) -> ResultMessage | ClaudeError:
    try:
        return trio.run(ask, prompt, options)
    except ClaudeError as error:  # it pickles, so one failure need not end the batch
        return error


def run_batch(
    client: Client, prompts: list[str], options: Options
) -> list[ResultMessage | ClaudeError]:
    futures = client.map(run_prompt, prompts, options=options, pure=False)
    outcomes = {}
    for future, outcome in tqdm(as_completed(futures, with_results=True), total=len(futures)):
        outcomes[future.key] = outcome
        future.release()  # or Dask would run it again if the worker that holds its result died
    return [outcomes[future.key] for future in futures]


def main(path: str, address: str | None = None) -> None:
    prompts = list(filter(str.strip, Path(path).read_text(encoding="utf-8-sig").splitlines()))
    local = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with Client(address) if address else Client(**local) as client:
        for outcome in run_batch(client, prompts, Options(max_turns=20)):
            print(f"failed: {outcome}" if isinstance(outcome, ClaudeError) else outcome.text)


if __name__ == "__main__":
    main(*sys.argv[1:])
