import pytest

import trio_claude as tc
from trio_claude.testing import FakeCLI


async def test_a_job_whose_agent_lost_all_its_tools_counts_as_changed(tmp_path):
    async def run(tools):
        agents = {"helper": tc.AgentDefinition(description="d", prompt="p", tools=tools)}
        jobs = [tc.Job("Go.", 1, agents=agents)]
        async with pool.run(jobs, journal=tmp_path / "done") as outcomes:
            return [outcome.result.text async for outcome in outcomes]

    async with tc.open_pool(FakeCLI().options(), size=1) as pool:
        assert await run(None) == await run(None) == ["Go."]
        with pytest.raises(tc.JournalError, match="has changed"):
            await run([])
