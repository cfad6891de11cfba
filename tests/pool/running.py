import trio_claude as tc


async def run(options, jobs, size=1, **how):
    async with tc.open_pool(options, size=size) as pool, pool.run(jobs, **how) as outcomes:
        return [outcome async for outcome in outcomes]
