/* All that gpushim knows of the frameworks' Python interfaces. It imports none of them and creates
 * no context. `call` returns a function's number, or the text of what it raised. */
#include "shim/frameworks/python.h"

const char python_script[] =
    "import sys, _thread\n"
    "loaded = sys.modules.get\n"

    /* A child has none of the helpers. python.c provides end_pauses. */
    "loaded('posix').register_at_fork(after_in_child=end_pauses)\n"
    "busy = set()\n"
    "loaded('posix').register_at_fork(after_in_child=busy.clear)\n"

    "def empty_torch(device):\n"
    "    cuda = loaded('torch.cuda')\n"
    "    if cuda is None or not cuda.is_initialized():\n"
    "        return 0\n"
    "    cuda.empty_cache()\n"
    "    return 1\n"

    "def current_pool(cupy):\n"
    "    return getattr(cupy.cuda.get_allocator(), '__self__', None)\n"

    /* A pool works on the current device. Choosing another could create a context. */
    "def empty_cupy(device):\n"
    "    cupy = loaded('cupy')\n"
    "    if cupy is None or cupy.cuda.runtime.getDevice() != device:\n"
    "        return 0\n"
    "    default, current = cupy.get_default_memory_pool(), current_pool(cupy)\n"
    "    default.free_all_blocks()\n"
    "    if current is not default and hasattr(current, 'free_all_blocks'):\n"
    "        current.free_all_blocks()\n"
    "    return 1\n"

    /* A missing attribute of Numba's driver or device is looked up in CUDA, hence vars. */
    "def empty_numba(device):\n"
    "    module = loaded('numba.cuda.cudadrv.driver')\n"
    "    card = vars(module.driver)['devices'].get(device) if module else None\n"
    "    context = None if card is None else vars(card).get('primary_context')\n"
    "    pending = getattr(getattr(context, 'memory_manager', None), 'deallocations', None)\n"
    "    if not pending:\n"
    "        return 0\n"
    "    pending.clear()\n"
    "    return 1\n"

    /* The numbers are the SEEN_ flags. Numba's allocator is two calls above its driver wrapper.
     * Without a GIL, listing the frames of running threads is unsafe, so only Numba's users do. */
    "def inspect(thread):\n"
    "    seen, cupy = 0, loaded('cupy')\n"
    "    numba = loaded('numba.cuda.cudadrv.driver')\n"
    "    frame = sys._current_frames().get(thread) if numba else None\n"
    "    for _ in range(3):\n"
    "        if frame is None or not frame.f_globals.get('__name__', '').startswith('numba.'):\n"
    "            break\n"
    "        seen |= 6 if frame.f_code.co_name == '_attempt_allocation' else 2\n"
    "        frame = frame.f_back\n"
    "    if cupy and not isinstance(current_pool(cupy), cupy.cuda.MemoryPool):\n"
    "        seen |= 1\n"
    "    return seen\n"

    "def call(name, argument):\n"
    "    lock = _thread.allocate_lock()\n"
    "    with lock:\n"
    "        busy.add(lock)\n"
    "        try:\n"
    "            return globals()[name](argument)\n"
    "        except BaseException as error:\n"
    "            return repr(error)\n"
    "        finally:\n"
    "            busy.discard(lock)\n"

    /* An out-of-memory error often ends the program just as a late helper gets going. Finalising
     * would unwind that thread through a destructor of PyTorch's, which aborts the process. */
    "def let_helpers_finish():\n"
    "    for lock in list(busy):\n"
    "        if lock.acquire(timeout=2):\n"
    "            lock.release()\n"
    "if loaded('atexit'):\n"
    "    loaded('atexit').register(let_helpers_finish)\n";
