"""Networks beside pgmpy and pyAgrum, on public networks and data."""

import re
from collections import Counter

import numpy as np
import pandas as pd
import pyagrum as gum
import pyarrow as pa
import pyarrow.csv
import pytest
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork
from pgmpy.parameter_estimator import DiscreteBayesianEstimator, DiscreteMLE
from pgmpy.readwrite import BIFReader
from pgmpy.structure_score import BIC, BDeu, LogLikelihood

import streamfit as sf
from networks import chances, network, records, row_of


def known(data, name):
    return sf.BayesianNetwork.from_bif(data / f"networks/{name}.bif", ess=1)


def pgmpy_chances(cpds):
    return {
        (
            cpd.variable,
            tuple(sorted(list(zip(cpd.variables, labels, strict=True))[1:])),
            labels[0],
        ): p
        for cpd in cpds
        for at, p in np.ndenumerate(cpd.values)
        for labels in [[cpd.state_names[v][i] for v, i in zip(cpd.variables, at, strict=True)]]
    }


def edges_of(net):
    return [(parent, node) for node, parents in net.parents.items() for parent in parents]


@pytest.mark.parametrize(
    ("name", "free"), [("asia", 18), ("alarm", 509), ("child", 230), ("insurance", 1008)]
)
def test_tables_equal_pgmpys_whole_and_in_shards(data, name, free):
    truth = known(data, name)
    assert truth.free_parameters == free
    frame, edges = truth.sample_table(4000, seed=0).to_pandas(), edges_of(truth)
    bdeu = DiscreteBayesianEstimator(prior_type="BDeu", equivalent_sample_size=10)
    for options, peer in [({"prior": 0}, DiscreteMLE()), ({"prior": "bdeu", "ess": 10}, bdeu)]:
        expected = pgmpy_chances(DiscreteBayesianNetwork(edges).fit(frame, peer).cpds)
        shards = (network(edges, frame[i::8], **options) for i in range(8))
        for net in (network(edges, frame, **options), sum(shards)):
            ours = chances(net.cpts)
            assert ours.keys() == expected.keys()
            defined = {entry: p for entry, p in ours.items() if not np.isnan(p)}  # pgmpy: uniform
            assert defined == pytest.approx(
                {entry: expected[entry] for entry in defined}, abs=1e-12
            )


def test_criteria_equal_pgmpys(data):
    truth = known(data, "child")
    frame, peer = (
        truth.sample_table(3000, seed=1).to_pandas(),
        DiscreteBayesianNetwork(edges_of(truth)),
    )
    plain, bdeu = (network(edges_of(truth), frame, **o) for o in ({"prior": 0}, {"prior": "bdeu"}))
    assert plain.log_likelihood == pytest.approx(LogLikelihood(frame).score(peer))
    assert plain.bic == bdeu.bic == pytest.approx(BIC(frame).score(peer))
    expected = BDeu(frame, equivalent_sample_size=1).score(peer)
    assert bdeu.log_marginal_likelihood == pytest.approx(expected)


def test_a_bif_file_and_its_queries_equal_pgmpys(data):
    peer, net = BIFReader(data / "networks/insurance.bif").get_model(), known(data, "insurance")
    assert chances(net.cpts) == pytest.approx(pgmpy_chances(peer.cpds), abs=1e-6)
    evidence = {
        "PropCost": "Million",
        "MedCost": "Thousand",
        "ILiCost": "Thousand",
        "DrivHist": "One",
    }
    answer = VariableElimination(peer).query(["Age"], evidence, show_progress=False)
    expected = dict(zip(answer.state_names["Age"], answer.values, strict=True))
    assert net.query("Age", evidence) == pytest.approx(expected, abs=1e-6)


def read_by_peers(path):
    peer, model = gum.loadBN(str(path)), BIFReader(path).get_model()
    assert model.check_model()
    expected = pgmpy_chances(model.cpds)
    for (node, given, label), p in expected.items():
        assert peer.cpt(node)[{**dict(given), node: label}] == pytest.approx(p, abs=1e-6)
    assert chances(sf.BayesianNetwork.from_bif(path, ess=1).cpts) == pytest.approx(expected)
    return expected


def test_both_peers_read_the_export(data, tmp_path, caplog):
    net = known(data, "alarm")
    net.to_bif(tmp_path / "alarm.bif")
    assert read_by_peers(tmp_path / "alarm.bif") == pytest.approx(chances(net.cpts))
    awkward = ["Asy/Patch", "<5", "a b", "a_b", "1.5", "1e5", "é", "è", "table", "x;}//", "-1"]
    columns = {"my node": awkward, "1": ["only"] * 11, "z": [0, 1] * 5 + [0]}
    odd = network("my node->z, 1->z", columns, prior=0, labels={"my node": ["never"]})
    odd.to_bif(tmp_path / "odd.bif")
    assert read_by_peers(tmp_path / "odd.bif")["my_node", (), "Asy_Patch"] == pytest.approx(1 / 11)
    assert "'my node' as my_node" in caplog.text
    assert "1 without data are uniform" in caplog.text


def test_one_pass_with_missing_cells_comes_near_converged_em(data):
    truth, rng = known(data, "alarm"), np.random.default_rng(0)
    table, held_out = truth.sample_table(100_000, seed=2), truth.sample_table(20_000, seed=3)
    gappy = {
        name: pa.compute.if_else(rng.random(len(table)) < 0.2, None, table[name])
        for name in table.column_names
    }
    net = network(edges_of(truth), gappy)
    # Converged EM on a sample cannot be expected to beat the true network, so this bounds the gap.
    assert np.mean(truth.logpdf(held_out) - net.logpdf(held_out)) < 0.01
    assert net.n == 100_000


def test_naive_bayes_uses_every_row_of_the_votes(data):
    text = (data / "labelled/vote.arff").read_text()
    names = re.findall(r"^@attribute '([^']+)'", text, re.MULTILINE)
    lines = [line for line in text.split("@data")[1].splitlines() if line.startswith(("'", "?"))]
    rows = [[None if x == "?" else x.strip("'") for x in line.split(",")] for line in lines]
    frame = pd.DataFrame(rows, columns=names)
    net = network([("Class", vote) for vote in names[:-1]], frame, prior=0)
    assert (net.n, net.missing, row_of(net, "Class")["n"]) == (435, 203, 435)
    for vote in names[:-1]:
        cast = Counter(frame[frame["Class"] == "democrat"][vote].dropna())
        share = row_of(net, vote, Class="democrat")["probs"]["y"]
        assert share == pytest.approx(cast["y"] / cast.total())


def test_the_command_line_fits_merges_and_exports(cli, data, tmp_path):
    pyarrow.csv.write_csv(known(data, "asia").sample_table(500, seed=4), tmp_path / "asia.csv")
    spec = f'network("{data}/networks/asia.bif", prior=bdeu, ess=5)'
    (entry,) = cli("fit", "asia.csv", "--model", spec, "-o", "asia.parquet", "--json").json[
        "models"
    ]
    assert cli("export", "asia.parquet", "--to", "bif", "-o", "asia.bif").status == 0
    assert read_by_peers(tmp_path / "asia.bif") == pytest.approx(chances(entry["params"]["cpts"]))

    for name, edges, rows in [("x", "a->c, b->c", "yny ynn"), ("y", "b->c, a->c", "yny y?y")]:
        pd.DataFrame(records(rows, "abc")).assign(k=name).to_csv(tmp_path / f"{name}.csv")
        cli(
            "fit", f"{name}.csv", "--model", f'network("{edges}", prior=0)', "--by", "k", "-o", name
        )
    assert cli("merge", "x", "y", "-o", "both").status == 0
    assert "choose one of 2 keys with --key" in cli("export", "both", "--to", "bif").err
    assert "(y, n) 0.5, 0.5;" in cli("export", "both", "--to", "bif", "--key", "x").out
    refused = cli("fit", "x.csv", "--model", 'network("a->cc")')
    assert (refused.status, "'cc'" in refused.err) == (2, True)
    cli("fit", "x.csv", "--model", "count(a)", "-o", "counts")
    assert "only a network" in cli("export", "counts", "--to", "bif").err
