"""Every function of the newest cuda.h is hooked, or is listed here with the reason why it need not be.

A function needs a hook if it queues work, resolves a device address, begins or ends a capture, or
takes device memory. scripts/cuda-headers says which version is the newest.
"""

import re

import pytest

from tests.support import headers

# Words are patterns for whole symbols. One with a stream among its parameters must be spelled out,
# and then stands for its per-thread twin too.
HARMLESS = {
    "reads or sets a stream's state, and queues nothing": """
        cuStreamIsCapturing cuStreamGetId cuStreamGetFlags cuStreamGetPriority
        cuStreamGetDevice cuStreamGetCtx cuStreamGetCtx_v2 cuStreamGetGreenCtx
        cuStreamGetDevResource cuStreamGetAttribute cuStreamCopyAttributes cuStreamGetCaptureInfo
        cuStreamGetCaptureInfo_v2 cuStreamGetCaptureInfo_v3 cuStreamUpdateCaptureDependencies
        cuStreamUpdateCaptureDependencies_v2 cuThreadExchangeStreamCaptureMode""",
    "the 32-bit interface of CUDA 3.1, which cannot name our addresses": r"""
        cuCtxCreate cuDeviceTotalMem cuModuleGetGlobal cuMem(Alloc|AllocPitch|AllocHost|Free)
        cuMemGet(Info|AddressRange) cuArray(3D)?Create cuTexRefSetAddress(2D)?
        cuMemcpy([HDA]to[HDA]|2D|2DUnaligned|3D) cuMemset(D2)?D(8|16|32) cuMemcpyHtoDAsync
        cuMemcpyDtoHAsync cuMemcpyDtoDAsync cuMemcpyHtoAAsync cuMemcpyAtoHAsync cuMemcpy2DAsync
        cuMemcpy3DAsync""",
    "replaced before CUDA 12, and only loses the ladder": "cuMemHostRegister",
    "describes the driver, a device, a context or code": r"""
        cuInit cuDriverGetVersion cuGetError(Name|String) cuDeviceGet\w* cuDeviceCanAccessPeer
        cuDeviceComputeCapability cuDevicePrimaryCtxGetState cu(Green)?CtxGet\w+ cuFuncIsLoaded
        cu(Func|Kernel)Get(Name|Module|Library|ParamInfo|ParamCount) cuModuleGetLoadingMode
        cuModule(GetFunctionCount|EnumerateFunctions|GetTexRef|GetSurfRef)
        cuLibrary(GetKernelCount|EnumerateKernels)""",
    "chooses a context, or changes a setting": r"""
        cuCtx(Push|Pop|Set)Current(_v2)? cuCtxAttach cuCtxFromGreenCtx cuCtxDisablePeerAccess
        cu(DevicePrimary)?CtxSetFlags(_v2)? cu(Ctx|Func|Kernel)Set(Cache|SharedMem)Config
        cuCtxResetPersistingL2Cache cuFlushGPUDirectRDMAWrites cuDeviceSetGraphMemAttribute
        cuDevSmResourceSplit(ByCount)? cuDevResourceGenerateDesc cuFuncSet(BlockShape|SharedSize)
        cuParamSet(Size|i|f|v|TexRef)""",
    "gives back what is the driver's": r"""
        cuDeviceGraphMemTrim cuMemAddressFree""",
    "works on the host alone": r"""
        cuLink(Create|AddData|AddFile|Complete|Destroy)(_v2)? cuLogs\w+ cuCoredump\w+
        cuDevice(Register|Unregister)AsyncNotification cuUserObject(Create|Retain|Release)""",
    "makes or reads an event": r"""
        cuEvent(Create|ElapsedTime)(_v2)? cuIpc(Get|Open)EventHandle""",
    "concerns memory that gpushim never serves: host, managed, exportable or imported": r"""
        cuMemHostGet(DevicePointer|Flags)(_v2)? cuMemAdvise(_v2)? cuMemRangeGetAttributes?
        cuMemPool(Export|Import)Pointer cuMemPool(ExportTo|ImportFrom)ShareableHandle
        cu(Import|Destroy)External(Memory|Semaphore) cuExternalMemoryGetMapped\w+
        cuGraphics(Sub)?ResourceGetMapped\w+ cuGraphicsResourceSetMapFlags(_v2)?
        cuGraphicsUnregisterResource cuGraphAddMem(Alloc|Free)Node""",
    "takes a handle that is the driver's own, and no address": r"""
        cuMemPoolGetAccess
        cuMemGetAllocationGranularity cu(Mipmapped)?Array(3D)?Get\w+
        cuMulticast(Create|AddDevice|GetGranularity) cuLogicalEndpointId(Reserve|Release)
        cuLogicalEndpoint(Create|AddDevice|Destroy|Unbind|Export|Import|Query|GetLimits)""",
    "binds an array, or reads or sets how a texture is sampled": r"""
        cu(Tex|Surf)(Ref|Object)(Get\w+|Destroy) cuTexRefCreate cuSurfObjectCreate cuSurfRefSetArray
        cuTexRefSet(Array|Mipmap\w+|Format|AddressMode|FilterMode|MaxAnisotropy|BorderColor|Flags)
        """,
    "reads a graph, or edits it without resolving an address": r"""
        cuGraph\w*(Node|Exec)Get\w+ cuGraphGet\w+ cuGraphNodeFindInClone cuGraphDebugDotPrint
        cuGraph(Create|Destroy|DestroyNode|NodeSetEnabled|ConditionalHandleCreate)
        cuGraph(Add|Remove)Dependencies(_v2)? cuGraph(Retain|Release)UserObject
        cuGraphAdd(Empty|Host|Kernel|Event(Record|Wait)|ExternalSemaphores(Signal|Wait))Node(_v2)?
        cuGraphKernelNodeSetParams(_v2)?
        cuGraph(Exec)?(Host|ExternalSemaphores(Signal|Wait))NodeSetParams(_v2)?
        cuGraph(Exec)?Event(Record|Wait)NodeSetEvent cuGraphKernelNodeCopyAttributes""",
    "the driver stops the whole process, and keeps its addresses": r"cuCheckpoint\w+",
    "undocumented, so beyond any hook": "cuGetExportTable",
}
WORDS = " ".join(HARMLESS.values()).split()


def takes_stream(parameters):
    return re.search(r"\b(CUstream|CUlaunchConfig)\b", parameters)


def excuses(word, symbol, parameters):
    if takes_stream(parameters):
        return word == symbol.removesuffix("_ptsz")
    return re.fullmatch(word, symbol)


def rows(lists):
    return headers.rows(headers.fetched("newest"), lists)


@pytest.fixture(scope="module")
def unhooked():
    hooked = rows("#define NONE(symbol, parameters)\nENTRY_POINTS(ROW, NONE)")
    functions = headers.prototypes(headers.fetched("newest"))
    assert len(functions) > 600
    return [function for function in functions.items() if function[0] not in hooked]


def test_each_function_is_hooked_or_harmless(unhooked):
    assert [one[0] for one in unhooked if not any(excuses(word, *one) for word in WORDS)] == []


def test_each_word_of_the_list_is_needed(unhooked):
    assert [word for word in WORDS if not any(excuses(word, *one) for one in unhooked)] == []


def test_the_table_names_the_version_that_it_knows():
    text = '#include "shim/driver/entry_points.h"\n'
    text += '_Static_assert(NEWEST_DRIVER == CUDA_VERSION, "raise NEWEST_DRIVER");'
    assert headers.compile_text(headers.fetched("newest"), "-fsyntax-only", text) == ""


def test_no_pattern_excuses_a_function_that_takes_a_stream():
    assert any(excuses(word, "cuDeviceGetNews", "int *news") for word in WORDS)
    assert not any(excuses(word, "cuDeviceGetNews", "CUstream hStream") for word in WORDS)


def test_a_generated_hook_that_takes_a_stream_seals_it():
    sealing = rows("STREAM_HOOKS(ROW)")
    generated = rows("GENERATED_HOOKS(ROW)")
    assert {symbol for symbol in generated if takes_stream(generated[symbol])} - set(sealing) == {
        # These queue nothing.
        "cuGreenCtxStreamCreate",
        "cuOccupancyMaxActiveClusters",
        "cuOccupancyMaxPotentialClusterSize",
        "cuStreamQuery",
        "cuStreamQuery_ptsz",
        "cuStreamSetAttribute",
        "cuStreamSetAttribute_ptsz",
    }
