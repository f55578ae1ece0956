import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.stats.anova import AnovaRM, anova_lm

from benchmarks.validation.group_level import false_positive_rates, hypotheses
from bids_petquant.core.errors import DataError, UsageError
from bids_petquant.core.threads import set_thread_count
from bids_petquant.group import linear
from bids_petquant.group.linear import evaluate

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture
def people():
    rng = np.random.default_rng(0)
    n = 31
    return pd.DataFrame(
        {
            "sub": range(n),
            "group": rng.choice(["control", "patient"], n),
            "site": rng.choice(["x", "y", "z"], n),
            "age": rng.uniform(20, 70, n).round(1),
            "y": rng.normal(2, 0.3, n),
        }
    )


@pytest.fixture
def visits(people):
    table = people[:12].merge(pd.DataFrame({"session": ["baseline", "drug"]}), how="cross")
    table["y"] += np.random.default_rng(1).normal(0, 0.1, 24) - 0.1 * (table["session"] == "drug")
    return table.sample(frac=1, random_state=0).reset_index(drop=True)


def one(table, formula, name, **options):
    tested = evaluate(hypotheses(table, formula, **options)[name], table[["y"]].to_numpy())
    return tested._make(float(column[0]) for column in tested)


def test_each_region_equals_statsmodels_on_the_scans_that_have_it(people):
    rng = np.random.default_rng(2)
    values = rng.normal(2, 0.3, (len(people), 8))
    values[:, 2:][rng.random((len(people), 6)) < 0.15] = np.nan
    found = hypotheses(people, "group + age + site", ["group", "age", "z - y"])
    assert list(found) == ["group: patient - control", "age", "site: z - y"]
    spelt = ("group[T.patient]", "age", "site[T.z] - site[T.y]")
    fits = [smf.ols("y ~ group + age + site", people.assign(y=y)).fit() for y in values.T]
    for hypothesis, contrast in zip(found.values(), spelt, strict=True):
        tested, expected = evaluate(hypothesis, values), [fit.t_test(contrast) for fit in fits]
        for ours, theirs in {
            "effect": "effect",
            "se": "sd",
            "p": "pvalue",
            "df": "df_denom",
        }.items():
            oracle = np.ravel([getattr(test, theirs) for test in expected])
            np.testing.assert_allclose(getattr(tested, ours), oracle, rtol=1e-9)
        np.testing.assert_allclose(tested.corrected, stats.false_discovery_control(tested.p))


def test_terms_with_interactions_equal_a_type_three_anova(people):
    centred = people.assign(age=people["age"] - people["age"].mean())
    fit = smf.ols("y ~ C(group, Sum) * C(site, Sum) + C(group, Sum) * age", centred).fit()
    anova = anova_lm(fit, typ=3).rename(lambda x: x.replace("C(", "").replace(", Sum)", ""))
    names = {
        "group": "group: patient - control",
        "group:age": "group:age: (patient - control) x age",
    }
    for term in ("group", "site", "age", "group:site", "group:age"):
        tested = one(people, "group*site + group*age", names.get(term, term))
        assert tested.p == pytest.approx(anova.loc[term, "PR(>F)"], rel=1e-9)
    slopes = smf.ols("y ~ group * age", people).fit().params["group[T.patient]:age"]
    assert one(people, "group*age", names["group:age"]).effect == pytest.approx(slopes)


def test_a_paired_design_equals_the_t_tests_of_differences_and_of_means(visits):
    wide = visits.pivot(index=["group", "sub"], columns="session", values="y")
    paired = one(visits, "session", "session: drug - baseline", paired=True)
    assert paired.statistic == pytest.approx(stats.ttest_rel(wide["drug"], wide["baseline"])[0])
    for name, summary in {
        "group: patient - control": wide.mean(axis=1),
        "group:session: (patient - control) x (drug - baseline)": wide["drug"] - wide["baseline"],
    }.items():
        tested = one(visits, "group*session", name, paired=True)
        expected = stats.ttest_ind(summary["patient"], summary["control"])
        assert (tested.statistic, tested.df) == pytest.approx((expected.statistic, expected.df))
        assert tested.effect == pytest.approx(summary["patient"].mean() - summary["control"].mean())


def test_a_paired_design_with_gaps_equals_a_model_with_each_participant_s_intercept(visits):
    visits["dose"] = np.random.default_rng(3).normal(size=24)
    visits.loc[[0, 5], "y"] = np.nan
    fit = smf.ols("y ~ session + dose + C(sub)", visits).fit()
    tested = one(visits, "session + dose", "session: drug - baseline", paired=True)
    assert tested.p == pytest.approx(fit.pvalues["session[T.drug]"])


def test_two_factors_within_participants_equal_a_repeated_measures_anova(visits):
    table = visits.merge(pd.DataFrame({"rec": ["fbp", "osem"]}), how="cross")
    table["y"] += np.random.default_rng(7).normal(0, 0.01, len(table))
    expected = AnovaRM(table, "y", "sub", ["session", "rec"]).fit().anova_table["Pr > F"]
    found = hypotheses(table, "session*rec", paired=True).values()
    p = [evaluate(hypothesis, table[["y"]].to_numpy()).p[0] for hypothesis in found]
    assert p == pytest.approx(expected.tolist())


def test_copies_of_a_scan_add_no_evidence(visits):
    twice = pd.concat([visits, visits], ignore_index=True)
    for formula, name in (("session", "session: drug - baseline"), ("age", "age")):
        expected = one(visits, formula, name, paired=True)
        assert one(twice, formula, name, paired=True) == pytest.approx(expected)
    with pytest.raises(UsageError, match="not independent; pass --paired"):
        hypotheses(visits, "group")


def test_sessions_that_no_participant_links_are_not_compared(visits):
    renamed = visits["session"].replace({"baseline": "test", "drug": "retest"})
    visits["session"] = renamed.where(visits["sub"] < 6, visits["session"])
    found = hypotheses(visits, "session", paired=True)
    assert sorted(found) == ["session: drug - baseline", "session: retest - test"]
    pairs = visits[visits["sub"] < 6].pivot(index="sub", columns="session", values="y")
    tested = one(visits, "session", "session: retest - test", paired=True)
    assert tested.p == pytest.approx(stats.ttest_rel(pairs["retest"], pairs["test"]).pvalue)
    with pytest.raises(DataError, match="too few participants have each of the levels"):
        hypotheses(visits, "session", ["test - drug"], paired=True)


def test_regions_that_cannot_be_tested_are_blank_and_not_counted(people):
    y, patient = people["y"].to_numpy(), people["group"] == "patient"
    values = np.column_stack([y, 1e-12 * y, np.where(patient, y, np.nan), y * np.nan])
    (hypothesis,) = hypotheses(people, "group").values()
    for permutations in (0, 100):
        tested = evaluate(hypothesis, values, permutations)
        assert np.isfinite(tested.corrected).tolist() == [True, False, False, False]
    assert evaluate(hypothesis, values).corrected[0] == tested.p[0]


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize("permutations", [0, 99])
def test_null_data_gives_the_nominal_false_positive_rate(paired, permutations):
    single, family = false_positive_rates(150, paired, permutations)
    assert 0.035 < single < 0.065
    low, high = stats.binom.interval(0.99, 150, 0.05)
    assert low <= 150 * family <= high


def test_paired_permutations_equal_the_enumeration_of_all_sign_flips():
    rng = np.random.default_rng(4)
    table = pd.DataFrame({"sub": np.repeat(range(7), 2), "session": ["a", "b"] * 7})
    values = rng.normal(size=(14, 5)) + np.tile([[0], [1]], (7, 1)) * [3, 1.5, 1, 0, 0]
    values[3, 1] = np.nan
    differences = values[1::2] - values[::2]
    flips = np.array(list(itertools.product((1, -1), repeat=7)))[..., None] * differences
    n = np.isfinite(differences).sum(axis=0)
    t = np.nanmean(flips, axis=1) / np.nanstd(flips, axis=1, ddof=1) * np.sqrt(n)
    p = 2 * stats.t.sf(np.abs(t), n - 1)
    exact = (p.min(axis=1)[:, None] <= p[0] * (1 + 1e-9)).mean(axis=0)
    (hypothesis,) = hypotheses(table, "session", paired=True).values()
    np.testing.assert_allclose(evaluate(hypothesis, values, 40_000).corrected, exact, atol=0.008)


def test_permutations_with_a_covariate_equal_a_plain_freedman_lane_loop(people):
    rng = np.random.default_rng(5)
    tested = (people[["group"]] == "patient").to_numpy(float)
    nuisance = np.column_stack([np.ones(len(people)), people["age"]])
    values = rng.normal(size=(len(people), 6)) + tested * [1.5, 1, 0.5, 0, 0, 0] + nuisance[:, 1:]
    residuals = values - nuisance @ np.linalg.lstsq(nuisance, values)[0]

    def size(y):
        beta, squares, *_ = np.linalg.lstsq(np.column_stack([tested, nuisance]), y)
        return np.abs(beta[0]) / np.sqrt(squares)

    null = np.array([size(rng.permutation(residuals)).max() for _ in range(8000)])
    (hypothesis,) = hypotheses(people, "group + age", ["group"]).values()
    expected = (null[:, None] >= size(values)).mean(axis=0)
    np.testing.assert_allclose(evaluate(hypothesis, values, 20_000).corrected, expected, atol=0.02)


def test_results_depend_on_neither_threads_nor_chunks_nor_units(people, monkeypatch):
    values = np.random.default_rng(6).normal(size=(len(people), 50))
    values[3, ::7] = np.nan
    hypothesis = hypotheses(people, "site + age")["site"]
    expected = evaluate(hypothesis, values, 200)
    monkeypatch.setattr(linear, "_COLUMNS_AT_ONCE", 8)
    set_thread_count(3)
    tested = evaluate(hypothesis, values * 1e-9, 200)
    set_thread_count(None)
    np.testing.assert_allclose(tested, expected, rtol=1e-9)


@pytest.mark.parametrize(
    "formula",
    ["open('made', 'w')", "group + I(open('made', 'w'))", "C(open('made', 'w'))", "np.log(age)"],
)
def test_a_formula_is_never_run_as_code(people, formula, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match="is not a column"):
        hypotheses(people, formula)
    with pytest.raises(UsageError, match="is not understood"):
        hypotheses(people, "group", [formula])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("formula", "contrast", "message"),
    [
        ("group + sex", None, "'sex' is not a column.* give: sub, group, site, age"),
        ("BPND ~ group", None, "no left-hand side"),
        ("group +", None, "a term is empty"),
        ("group + group:age", None, r"write group\*age"),
        ("group", "patients - control", "group has control, patient"),
        ("group", "patient", "must sum to zero"),
        ("group + twin", None, "group, twin carry the same information"),
        ("group + same", None, "same is 1 in every scan"),
        ("group + blank", None, "no scan has every variable"),
        ("group + mixed", None, r"mixes numbers and text \('89\+'"),
        ("cased", None, "has the levels F, f; spell them alike"),
        ("C(sub)", None, "31 participants are too few for 31 coefficients"),
    ],
)
def test_a_model_that_cannot_be_right_is_refused(people, formula, contrast, message):
    table = people.assign(
        twin=people["group"].str[0],
        same=1,
        blank=None,
        mixed=[*people["age"][1:], "89+"],
        cased=["F", "f", *"M" * 29],
    )
    with pytest.raises((UsageError, DataError), match=message):
        hypotheses(table, formula, [contrast] if contrast else [])


def test_odd_names_and_weighted_contrasts(people):
    people["dose (mg+)"] = people["site"].replace({"x": "no-drug", "y": "10", "z": "20"})
    means = people.groupby("site")["y"].mean()
    contrast = "0.5*10 + 0.5*20 - no-drug"
    tested = one(people, "C(`dose (mg+)`)", f"dose (mg+): {contrast}", contrasts=[contrast])
    assert tested.effect == pytest.approx((means["y"] + means["z"]) / 2 - means["x"])
