"""Programs, and whether each is ready for an error from `fail`. It runs on any Python from 3.8 on."""

import _thread
import dis  # noqa: F401 (the real frameworks import it)
import sys
import textwrap
from pathlib import Path

SCRIPT = Path(__file__).resolve().parents[3] / "shim/frameworks"
UNKNOWN, NONE, READY = range(3)

LIBRARY = """
import contextlib
def should_shrink(error):
    return any(text in str(error) for text in ["CUDA out of memory.", "CUDNN_STATUS", "Cannot"])
def is_fatal(error):
    return not is_oom_error(error)
@contextlib.contextmanager
def skipping():
    try: yield
    except torch.OutOfMemoryError: pass
class Skipper:
    def __enter__(self): pass
    def __exit__(self, kind, *_): return kind is torch.OutOfMemoryError
def retry(function, errors):
    try: function()
    except errors: pass
def serve(request):
    for _ in range(1):
        try: request()
        except Exception: continue
"""
PROGRAMS = {
    "no_handler": (NONE, "fail()"),
    "finally": (NONE, "try: fail()\nfinally: raise_later = RuntimeError"),
    "with": (NONE, "with contextlib.nullcontext(): fail()"),
    "other_errors": (NONE, "try: fail()\nexcept (KeyError, queue.Empty): raise RuntimeError"),
    "catch_all": (NONE, "try: fail()\nexcept Exception: print('failed')"),
    "bare_catch_all": (NONE, "try: fail()\nexcept: pass"),
    "catch_all_that_ends_a_loop": (NONE, "for _ in 'a':\n try: fail()\n except Exception: raise"),
    "catch_all_of_a_library": (NONE, "library.serve(fail)"),
    "notebook": (NONE, "for cell in ['fail()']:\n try: exec(cell)\n except BaseException: pass"),
    "runtime_error_around_another_call": (NONE, "try: len('')\nexcept RuntimeError: pass\nfail()"),
    "call_in_the_handler": (NONE, "try: raise RuntimeError\nexcept RuntimeError: fail()"),
    "call_in_the_else": (NONE, "try: len('')\nexcept RuntimeError: pass\nelse: fail()"),
    "search_is_over": (NONE, "library.should_shrink(None)\nfail()"),
    "search_is_only_defined": (NONE, "def search(): torch.OutOfMemoryError\nfail()"),
    "similar_words": (NONE, "try: fail()\nexcept KeyError: queue.bloom.zoom_room()"),
    "by_name": (READY, "try: fail()\nexcept torch.cuda.OutOfMemoryError: pass"),
    "by_alias": (READY, "try: fail()\nexcept Exhausted: pass"),
    "by_a_tuple": (READY, "try: fail()\nexcept RECOVERABLE: pass"),
    "suppressed": (READY, "with contextlib.suppress(torch.OutOfMemoryError): fail()"),
    "passed_on": (READY, "library.retry(fail, torch.OutOfMemoryError)"),
    "runtime_error": (READY, "try: fail()\nexcept RuntimeError: pass"),
    "memory_error": (READY, "try: fail()\nexcept (KeyError, MemoryError): pass"),
    "later_clause": (READY, "try: fail()\nexcept KeyError as e: pass\nexcept RuntimeError: pass"),
    "outer_handler": (
        READY,
        (
            "try:\n with contextlib.nullcontext():\n  try: fail()\n  except KeyError: pass\n"
            "except RuntimeError: pass"
        ),
    ),
    "comprehension": (READY, "try: [fail() for _ in 'a']\nexcept RuntimeError: pass"),
    "message": (READY, "try: fail()\nexcept Exception as e: 'out of memory' in str(e)"),
    "helper": (READY, "try: fail()\nexcept Exception as e: library.should_shrink(e)"),
    "helper_of_a_helper": (READY, "try: fail()\nexcept Exception as e: library.is_fatal(e)"),
    "method": (READY, "self = Trainer()\ntry: fail()\nexcept Exception as e: self.may_go_on(e)"),
    "generator_manager": (READY, "with library.skipping(): fail()"),
    "class_manager": (READY, "with library.Skipper(): fail()"),
    "classes_in_a_variable": (UNKNOWN, "library.retry(fail, KeyError)"),
    "loop_that_skips": (UNKNOWN, "for _ in 'a':\n try: fail()\n except Exception: continue"),
    "loop_that_halves": (UNKNOWN, "n = 2\nwhile n:\n try: fail(); break\n except: n //= 2"),
    "executor": (UNKNOWN, "futures.ThreadPoolExecutor().submit(fail).result()"),
    "thread": (NONE, "worker = threading.Thread(target=fail)\nworker.start()\nworker.join()"),
    "thread_that_is_awaited": (
        READY,
        (
            "worker = threading.Thread(target=fail)\n"
            "try: worker.start(); worker.join()\nexcept torch.OutOfMemoryError: pass"
        ),
    ),
}
PRELUDE = '''"""Ends if it is out of memory."""
import contextlib, queue, threading
from concurrent import futures
from torch import OutOfMemoryError as Exhausted
RECOVERABLE = (KeyError, RuntimeError)
class Trainer:
    def may_go_on(self, error): return "out of memory" in str(error)
'''


def list_stacks():
    """As natives.c does, but only the frames of the program."""
    stacks = {}
    for thread, frame in sys._current_frames().items():
        stack = stacks[thread] = []
        while frame:
            if frame.f_globals is not globals() and "READINESS_NONE" not in frame.f_globals:
                stack.append((frame.f_code, frame.f_lasti, frame.f_globals))
            elif frame.f_code is judge.__code__:
                break
            frame = frame.f_back
    return stacks


def module(name, path, text, **members):
    made = type(sys)(name)
    vars(made).update(members)
    exec(compile(text, path, "exec"), vars(made))  # noqa: S102
    return made


def judge(body, in_a_function):
    def fail():
        answers.append(script.readiness(main if main == _thread.get_ident() else 0))

    answers, main = [], _thread.get_ident()
    text = (SCRIPT / "script.py").read_text().partition("# A child has none")[0]
    text += (SCRIPT / "handlers.py").read_text()
    script = module("script", "<string>", text, list_stacks=list_stacks, keep_waiting=int)
    torch = sys.modules["torch"] = module("torch", "", "class OutOfMemoryError(RuntimeError): pass")
    library = module("library", "/x/site-packages/library.py", LIBRARY, torch=torch)
    if in_a_function:
        body = f"def main():\n{textwrap.indent(body, ' ')}\nmain()"
    try:
        module("job", "/home/job.py", PRELUDE + body, torch=torch, library=library, fail=fail)
    finally:
        del sys.modules["torch"]
    return answers


if __name__ == "__main__":
    for name in sys.argv[1:] or PROGRAMS:
        expected, body = PROGRAMS[name]
        for in_a_function in True, False:
            found = judge(body, in_a_function)
            assert found == [expected], f"{name}, in a function: {in_a_function}, gives {found}"
