import pytest

from evaluators.errors import Fault, fault_of


@pytest.mark.parametrize(
    ("message", "fault"),
    [
        (
            "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
            Fault.MEMORY,
        ),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", Fault.MEMORY),
        ("CUDA error: out of memory", Fault.MEMORY),
        ("MPS backend out of memory (MPS allocated: 9 GB)", Fault.MEMORY),
        ("CUDA error: uncorrectable ECC error encountered", Fault.DEVICE),
        ("CUDA error: CUDA-capable device(s) is/are busy or unavailable", Fault.DEVICE),
        ("CUDA error: no kernel image is available for execution on the device", Fault.DEVICE),
        ("CUDA error: device-side assert triggered", Fault.KERNEL),
        ("CUDA error: an illegal memory access was encountered", Fault.KERNEL),
        ("mat1 and mat2 shapes cannot be multiplied", None),
        ("Expected all tensors to be on the same device, but found cuda:0 and cpu", None),
    ],
)
def test_an_error_and_a_commands_output_are_told_by_their_words(message, fault):
    assert fault_of(RuntimeError(message)) is fault
    assert fault_of(f"Traceback:\nRuntimeError: {message}\n") is fault


def test_the_first_error_decides_over_that_of_the_clean_up():
    later = RuntimeError("CUDA error: unspecified launch failure")
    later.__context__ = RuntimeError("CUDA error: uncorrectable ECC error encountered")
    assert fault_of(later) is Fault.DEVICE
