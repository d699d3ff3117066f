"""Faults planted in calls to cuFFT and cuSPARSE, each beside the call that is right."""

from contextlib import contextmanager

import numpy as np
import pytest
from nvmath.bindings import cufft, cusparse

from tests import cudasim
from tests.cudasim.bare import Refused, cu, download, new_stream, upload
from tests.cudasim.test_faults import ONE, RAMP, ZERO, failing_capture


@contextmanager
def caught(why):
    with pytest.raises((Refused, cufft.cuFFTError, cusparse.cuSPARSEError)):
        yield
    assert why in cudasim.take_fault()


def plan(kind, work_bytes=None):
    """For one line of 8."""
    made = cufft.create()
    cufft.set_auto_allocation(made, 0)
    size = cufft.make_plan_many64(made, 1, [8], 0, 1, 1, 0, 1, 1, kind, 1)
    if work_bytes != 0:
        cufft.set_work_area(made, upload(np.zeros(work_bytes or size, "uint8")))
    return made


def test_real_data_must_be_aligned_like_complex():
    made, x, out = plan(cufft.Type.R2C), upload(RAMP), upload(RAMP)
    cufft.exec_r2c(made, x + 8, out)
    np.testing.assert_allclose(download(out, 5, "complex64"), np.fft.rfft(RAMP[2:10]), atol=1e-5)
    with caught("aligned to the complex type"):
        cufft.exec_r2c(made, x + 4, out)


@pytest.mark.parametrize("end", [None, 0, 4])
def test_a_half_spectrum_is_overwritten_and_its_ends_must_be_real(end):
    spectrum = np.fft.rfft(RAMP[:8])
    if end is not None:
        spectrum[end] += 1j
    x, out = upload(spectrum), upload(RAMP)
    cufft.exec_c2r(plan(cufft.Type.C2R), x, out)
    np.testing.assert_allclose(download(out, 8), 8 * RAMP[:8] if end is None else np.nan, atol=1e-5)
    assert np.isnan(download(x, 10)).all()


def test_a_plan_needs_its_work_area():
    x, out = upload(RAMP), upload(RAMP)
    with caught("no work area"):
        cufft.exec_r2c(plan(cufft.Type.R2C, work_bytes=0), x, out)
    with caught("aligned as an allocation"):
        cufft.set_work_area(plan(cufft.Type.R2C), x + 64)
    cufft.exec_r2c(plan(cufft.Type.R2C, work_bytes=32), x, out)
    with caught("64 bytes"):
        cu("CtxSynchronize")


def test_a_plan_is_made_outside_a_capture_and_outlives_its_work():
    made, x, out = cufft.create(), upload(RAMP), upload(RAMP)
    with failing_capture(new_stream()), caught("captur"):
        cufft.make_plan_many64(made, 1, [8], 0, 1, 1, 0, 1, 1, cufft.Type.R2C, 1)
    with caught("rank <= 3"):
        cufft.make_plan_many64(made, 4, [2] * 4, 0, 1, 1, 0, 1, 1, cufft.Type.R2C, 1)
    made = plan(cufft.Type.R2C)
    cufft.exec_r2c(made, x, out)
    cufft.destroy(made)
    with caught("destroyed before its work ran"):
        cu("CtxSynchronize")


def times_ramp(indices=(0, 2, 1), indptr=(0, 2, 3), shift=0, start=0, spare=0):
    """[[1, 0, 1], [0, 1, 0]] @ [0, 1, 2], unless the arguments spoil it."""
    parts = [upload(part) for part in (np.int32(indptr), np.int32(indices), np.ones(3, "float32"))]
    out = upload(np.full(2, start, "float32"))
    a = cusparse.create_csr(2, 3, 3, *parts, 2, 2, 0, 0)
    x, y = cusparse.create_dn_vec(3, upload(RAMP) + shift, 0), cusparse.create_dn_vec(2, out, 0)
    arguments = cusparse.create(), 0, ONE.ctypes.data, a, x, ZERO.ctypes.data, y, 0, 0
    cusparse.sp_mv(*arguments, upload(np.zeros(cusparse.sp_mv_buffer_size(*arguments) + spare, "uint8")))
    return download(out, 2)


def test_a_beta_of_zero_keeps_nan():
    assert times_ramp(start=5).tolist() == [2, 1]
    assert np.isnan(times_ramp(start=np.nan)).all()


@pytest.mark.parametrize(
    "fault, why",
    [
        ({"indices": (0, 3, 1)}, "out of bounds"),
        ({"indices": (2, 2, 1)}, "repeated"),
        ({"indptr": (0, 4, 3)}, "do not rise"),
        ({"shift": 4}, "aligned to 16 bytes"),
        ({"spare": -8}, "88 bytes"),
    ],
)
def test_bad_sparse_operands(fault, why):
    with caught(why):
        times_ramp(**fault)


def test_too_many_columns():
    somewhere = upload(RAMP)
    a = cusparse.create_csr(1, 1, 1, somewhere, somewhere, somewhere, 2, 2, 0, 0)
    wide = cusparse.create_dn_mat(1, 2**20, 2**20, somewhere, 0, 2)
    with caught("too many columns"):
        cusparse.sp_mm_buffer_size(cusparse.create(), 0, 0, ONE.ctypes.data, a, wide, ZERO.ctypes.data, wide, 0, 0)
