"""Changing the import is the whole port: what we do not differentiate is the original's."""

import importlib

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
import scipy.spatial.distance

import autograd_mini as ag
from autograd_mini import Tensor
from autograd_mini.drop_in import replaces


def test_unported_modules_can_be_imported_in_every_spelling():
    import autograd_mini.scipy.spatial.distance
    from autograd_mini.scipy.spatial.distance import cdist

    from autograd_mini.scipy import constants

    assert cdist is autograd_mini.scipy.spatial.distance.cdist is scipy.spatial.distance.cdist
    assert constants.c == 299792458
    assert scipy.spatial.distance.__name__ == "scipy.spatial.distance"  # SciPy's own modules are left alone
    with pytest.raises(ModuleNotFoundError, match="spacial"):
        importlib.import_module("autograd_mini.scipy.spacial")


def original(x, scale=1.0, mode="plain", **options):
    return "the original"


@replaces(original)
def replacement(x, scale=1.0):
    return np.multiply(x[0], scale)


def test_a_call_without_tensors_goes_to_the_original():
    assert replacement([1.0, 2.0], mode="other", anything=1) == "the original"


def test_an_unsupported_option_raises_by_name_unless_it_has_its_default():
    assert replacement([Tensor(2.0)], 3.0, "plain") == 6
    with pytest.raises(NotImplementedError, match="original.*mode="):
        replacement([Tensor(2.0)], 3.0, "other")
    with pytest.raises(NotImplementedError, match="original.*anything="):
        replacement([1.0], scale=Tensor(2.0), anything=1)


def test_scipys_own_root_names_our_import():
    with pytest.raises(TypeError, match="from autograd_mini.scipy import optimize"):
        ag.grad(lambda p: scipy.optimize.root(lambda x: x - p, [0.0]).x[0])(1.0)


@pytest.mark.parametrize("f", [lambda A: Tensor(np.ones(2)) @ A, ag.jit(lambda A: A @ np.ones(2))])
def test_a_sparse_array_in_the_wrong_place_names_the_fix(f):
    with pytest.raises(TypeError, match="autograd_mini.scipy.sparse.csr_array. Under jit, close over it"):
        f(scipy.sparse.csr_array(np.eye(2)))
