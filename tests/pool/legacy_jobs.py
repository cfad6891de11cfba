"""The jobs of journal-v1-callbacks.jsonl, which the first release with a journal ran."""

from functools import partial

import trio_claude as tc


async def plain(request):
    return tc.Allow()


async def tenant_gate(tenant, request):
    return tc.Allow()


def closure(seen):
    async def gate(request):
        seen.append(request)
        return tc.Allow()

    return gate


FINISHED = [
    tc.Job("plain", can_use_tool=plain),
    tc.Job("plain", can_use_tool=plain),
    tc.Job("partial", can_use_tool=partial(tenant_gate, "a")),
    tc.Job("closure", can_use_tool=closure([])),
    tc.Job("named", "named", can_use_tool=closure([])),
]
TWINS = [tc.Job("twin", can_use_tool=partial(tenant_gate, tenant)) for tenant in "ab"]
UNFINISHED = [tc.Job("interrupted", "interrupted"), tc.Job("deferred", "deferred")]
