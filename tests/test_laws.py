"""The laws that every family holds: see docs/architecture.md."""

import copy
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamfit as sf
from cases import assert_alike, assert_same, each, fitted, flattened, same_params


def law(test):
    """Gives a test its records: any few for an exact model, many for one with a tolerance."""

    def run(case, tmp_path):
        @settings(max_examples=2 if case.tolerance else 12)
        @given(seed=st.integers(0, 2**32), count=st.integers(0, 300))
        def check(seed, count):
            rng = np.random.default_rng(seed)
            test(case, rng, case.draw(rng, case.size if case.tolerance else count), tmp_path)

        check()

    run.__name__ = test.__name__
    return run


def split(rng, records, parts):
    return np.split(records, np.sort(rng.integers(0, len(records) + 1, parts - 1)))


@each()
@law
def test_empty_is_the_identity_of_merge(case, rng, records, folder):
    model = fitted(case, records)
    assert_same(case.make() + model, model)
    assert_same(model + case.make(), model)
    assert_same(sum([model]), model)


@each()
@law
def test_merge_is_commutative_and_associative(case, rng, records, folder):
    a, b, c = (fitted(case, part) for part in split(rng, records, 3))
    assert_alike(case, (a + b) + c, a + (b + c))
    if not case.sequence:
        assert_alike(case, a + b + c, c + b + a)


@each()
@law
def test_split_fit_merge_equals_one_pass(case, rng, records, folder):
    merged = case.make()
    for part in split(rng, records, 4):
        merged.merge(fitted(case, part), consecutive=True)
    assert_alike(case, merged, fitted(case, records))


@each()
@law
def test_batching_does_not_matter(case, rng, records, folder):
    whole, single, batched = fitted(case, records), case.make(), case.make()
    for record in records.tolist():
        single.update(record)
    for part in split(rng, records, 5):
        batched.update_many(part)
    assert_same(single, whole)
    assert_same(batched, whole)


@each()
@law
def test_keyed_updates_agree_with_separate_models(case, rng, records, folder):
    keys = rng.choice(["a", "b"], len(records))
    keyed, cut = sf.Keyed(case.make()), min(len(records), 20)
    for key, record in zip(keys[:cut].tolist(), records[:cut].tolist(), strict=True):
        keyed.update(key, record)
    keyed.update_many(keys[cut:], records[cut:])
    assert set(keyed) == set(keys)
    for row in keyed.table().to_pylist(maps_as_pydicts="strict"):
        alone = fitted(case, records[keys == row["key"]])
        assert_same(keyed[row["key"]], alone)
        assert flattened({name: row[name] for name in alone.params()}) == same_params(
            alone.params()
        )


@each()
@law
def test_save_load_continue_equals_never_stopping(case, rng, records, folder):
    before, after = split(rng, records, 2)
    model = fitted(case, before)
    sf.save(model, folder / "model.parquet")
    copies = sf.load(folder / "model.parquet"), pickle.loads(pickle.dumps(model)), copy.copy(model)
    for resumed in copies:
        resumed.update_many(after)
        assert_same(resumed, fitted(case, records))
    assert_same(model, fitted(case, before))


@each(where=lambda case: not case.sequence)
@law
def test_weight_two_is_the_record_twice(case, rng, records, folder):
    weights = rng.integers(0, 3, len(records))
    repeated = fitted(case, np.repeat(records, weights, axis=0))
    assert_alike(case, fitted(case, records, weights=weights), repeated)


@each()
@law
def test_scaling_distributes_over_merge(case, rng, records, folder):
    a, b = (fitted(case, part) for part in split(rng, records, 2))
    assert_alike(case, (a + b).scale(0.25), a.scale(0.25) + b.scale(0.25))


@each(where=lambda case: case.real)
def test_units_do_not_matter(case):
    records = case.draw(np.random.default_rng(0), case.size)
    plain = fitted(case, records).logpdf(records[:500])
    moved = fitted(case, records * 1e-3 + 1e5).logpdf(records[:500] * 1e-3 + 1e5)
    jacobian = records[0].size * np.log(1e-3)
    assert np.mean(moved) + jacobian == pytest.approx(np.mean(plain), abs=case.tolerance or 1e-6)


@each()
@law
def test_reads_and_refusals_change_nothing(case, rng, records, folder):
    model = case.make()
    for part in split(rng, records, 3):
        model.update_many(part)
        probe = case.draw(rng, 3).tolist()
        model.params(), model.logpdf(probe), model.surprise(probe[0]), repr(model)
        with pytest.raises(sf.BadRecordError):
            model.update(probe[0], -1)
        if case.bad is not None:
            with pytest.raises(sf.BadRecordError):
                model.update_many([*probe, case.bad])
    assert_same(model, fitted(case, records))


@each()
def test_memory_does_not_follow_the_length_of_the_stream(case):
    rng = np.random.default_rng(0)
    model = fitted(case, case.draw(rng, 40_000))
    early = len(model._state[0])
    model.update_many(case.draw(rng, 120_000))
    assert len(model._state[0]) <= 1.5 * early


@each()
def test_one_record_scores_as_it_does_among_many(case):
    rng = np.random.default_rng(0)
    model, probe = fitted(case, case.draw(rng, 500)), case.draw(rng, 1)
    assert model.logpdf(probe.tolist()[0]) == pytest.approx(model.logpdf(probe)[0])
    assert model.surprise(probe.tolist()[0]) == pytest.approx(model.surprise(probe)[0])
    for name, value in model.params().items():
        assert flattened(getattr(model, name)) == same_params(value)
