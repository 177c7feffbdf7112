"""Sample valuations spare the prover from searching for proofs of false claims."""

from partita.sym import Symbol
from partita.sym.samples import Samples

n = Symbol("n", 0, False)
LENGTHS = [Symbol(f"u{serial}", serial, True) for serial in range(1, 41)]


def test_samples_outlast_many_narrow_bounds_and_meet_them_all():
    bounds = [n - 29, 32 - n, *(bound for u in LENGTHS for bound in (u, n - 28 - u))]
    samples = Samples()
    for bound in bounds:
        samples = samples.where_not_negative(bound)
    assert not any(map(samples.has_negative, bounds))
    assert samples.has_negative(-sum(LENGTHS))
    assert samples.has_negative(n - 33)


def test_an_inner_scope_leaves_the_samples_of_the_outer_one():
    outer = Samples()
    assert not outer.where_not_negative(-n).has_negative(-n)
    assert outer.has_negative(-n)
