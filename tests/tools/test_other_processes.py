"""A listed tool that `multiprocessing` may run elsewhere can't be shown not to have run."""

SHOP = """
import multiprocessing, time
from concurrent.futures import ProcessPoolExecutor
import sums, tools

def job(order):
    return tools.refund(order)

def reply(way):
    if way in ("process", "hangs"):
        process = multiprocessing.Process(target=job if way == "process" else time.sleep, args=(600,))
        process.start()
        process.join()
    elif way == "pool":
        with multiprocessing.Pool(1) as pool:
            pool.map(job, [7])
            pool.close()
            pool.join()
    else:
        with ProcessPoolExecutor(1) as pool:
            list(pool.map(sums.double if way == "innocent" else job, [7]))
    return "Done"
"""
EVALS = """
import shop, sparring

@sparring.eval(target=shop.reply, cases=["process", "pool", "executor", "innocent", "hangs"], serial=True)
async def way(t, way):
    await t.send(way)
    t.not_called_tool("refund")
"""


def test_absence_is_unknown_and_a_child_that_hangs_ends_with_the_run(project):
    project.write("tools.py", "def refund(order): pass")
    project.write("sums.py", "def double(number): return 2 * number")
    project.write("shop.py", SHOP)
    project.write("evals/config.py", "import sparring\nconfig = sparring.Config(tools=['tools'])")
    project.write("evals/e.py", EVALS)
    errors = [result["error"] for result in project.run("--timeout", 4).results.values()]
    assert all("another process" in error for error in errors[:3]), errors
    assert errors[3] is None
    assert "serial=True" in errors[4]
