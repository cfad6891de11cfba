"""Spread jobs over a Dask cluster: python dask_batch.py PROMPTS_FILE [SCHEDULER_ADDRESS]

The file has one prompt a line. Without an address, two local workers are started. It needs
distributed and tqdm, and each worker needs trio-claude, the CLI and a key.

Dask runs a prompt again when its worker dies, and the agent then repeats its side effects: edits,
commands and spending. Send only prompts that are safe to repeat.
"""

import sys
from contextlib import ExitStack
from pathlib import Path

from distributed import Client, WorkerPlugin, as_completed, get_worker
from tqdm import tqdm

from trio_claude import Job, Options, Outcome, sync


class AgentPool(WorkerPlugin):
    """A pool in each worker, with a session for each of its threads."""

    name = "agent-pool"

    def __init__(self, options: Options) -> None:
        self.options = options

    def setup(self, worker) -> None:
        self.stack = ExitStack()
        opening = sync.open_pool(self.options, size=worker.state.nthreads)
        self.pool = self.stack.enter_context(opening)

    def teardown(self, worker) -> None:
        self.stack.close()


def run_job(job: Job) -> Outcome:
    with get_worker().plugins[AgentPool.name].pool.run([job], retries=2) as outcomes:
        return next(outcomes)  # it holds any error, so one failure need not end the batch


def run_batch(client: Client, jobs: list[Job]) -> list[Outcome]:
    futures = client.map(run_job, jobs, pure=False)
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
        client.register_plugin(AgentPool(Options(max_turns=20)))
        for outcome in run_batch(client, [Job(prompt) for prompt in prompts]):
            print(f"failed: {outcome.error}" if outcome.error else outcome.result.text)


if __name__ == "__main__":
    main(*sys.argv[1:])
