"""Plays a dataset against a loopback agent: `sparring simulate`, pydantic-evals with aiohttp, and a bare aiohttp loop.

    python benchmarks/remote_agent.py [--examples 5000] [--concurrency 256] [--latency 0.05] [--repeats 5]

Each contender reads the same file, sends each example once, and checks that the reply holds the expected text. The
figures are of whole processes, start-up included. Only Sparring also saves every conversation.
"""

import argparse
import asyncio
import json
import multiprocessing
import socket
import sys
import tempfile
from functools import partial
from pathlib import Path

from measure import SPARRING, measure, medians, print_ratios

CLIENT = """
import asyncio, json, sys
import aiohttp

url, limit = sys.argv[1], int(sys.argv[2])
rows = [json.loads(line) for line in open("rows.jsonl")]

async def ask(prompt):
    async with session.post(url, json={"prompt": prompt}) as response:
        response.raise_for_status()
        return (await response.json())["result"]

async def main():
    global session
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        print(await passes(), "passed")
"""

BARE = """
async def passes():
    waiting = iter(rows)

    async def work():
        return sum([row["expected_response"] in await ask(row["input"]) for row in waiting])

    return sum(await asyncio.gather(*(work() for _ in range(limit))))

asyncio.run(main())
"""

PEER = """
from dataclasses import dataclass
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Evaluator

@dataclass
class HasExpected(Evaluator):
    def evaluate(self, ctx):
        return ctx.expected_output in ctx.output

async def passes():
    cases = [Case(name=row["id"], inputs=row["input"], expected_output=row["expected_response"]) for row in rows]
    dataset = Dataset(name="orders", cases=cases, evaluators=[HasExpected()])
    report = await dataset.evaluate(ask, max_concurrency=limit, progress=False)
    return sum(case.assertions["HasExpected"].value for case in report.cases)

asyncio.run(main())
"""


def serve(listener, latency):
    from aiohttp import web

    async def answer(request):
        prompt = (await request.json())["prompt"]
        await asyncio.sleep(latency)
        return web.json_response({"result": f"You asked: {prompt}"})

    app = web.Application()
    app.router.add_post("/", answer)
    web.run_app(app, sock=listener, backlog=4096, access_log=None, print=None)


def compare(folder, url, options):
    with Path(folder, "rows.jsonl").open("w") as rows:
        for n in range(options.examples):
            print(json.dumps({"id": f"o{n}", "input": f"Where is {n}?", "expected_response": f"is {n}?"}), file=rows)
    ours = ["simulate", "rows.jsonl", "--target", url, "--evaluators", "contains", "--max-concurrency"]
    commands = {
        "sparring": [*SPARRING, *ours, options.concurrency],
        "pydantic-evals": [sys.executable, "-c", CLIENT + PEER, url, options.concurrency],
        "bare aiohttp": [sys.executable, "-c", CLIENT + BARE, url, options.concurrency],
    }
    expect = f"{options.examples} passed"
    contenders = {name: partial(measure, run, cwd=folder, expect=expect) for name, run in commands.items()}
    medians(1, **contenders)
    return medians(options.repeats, **contenders)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for flag, default in {"--examples": 5000, "--concurrency": 256, "--latency": 0.05, "--repeats": 5}.items():
        parser.add_argument(flag, type=type(default), default=default)
    options = parser.parse_args()
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener, tempfile.TemporaryDirectory() as folder:
        agent = multiprocessing.Process(target=serve, args=(listener, options.latency))
        agent.start()
        try:
            runs = compare(folder, f"http://127.0.0.1:{listener.getsockname()[1]}/", options)
        finally:
            agent.terminate()
            agent.join()
    floor = options.examples / options.concurrency * options.latency
    print(f"{options.examples} examples, {options.concurrency} at once. The agent's own waiting takes {floor:.2f} s.")
    for title, unit, field in (("CPU", "s", "cpu"), ("Wall time", "s", "wall"), ("Peak memory", "MB", "megabytes")):
        print_ratios(title, unit, {name: getattr(run, field) for name, run in runs.items()}, "pydantic-evals")


if __name__ == "__main__":
    main()
