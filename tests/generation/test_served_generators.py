"""`TextGenerator` on a server, and audits of planted models whose stability is known."""

import pickle
import re

import numpy as np
import pytest
from scipy import special

openai = pytest.importorskip("openai")

from completions_server import END, UNLIKELY, serving  # noqa: E402

import xstab  # noqa: E402
from xstab.features import Sentences  # noqa: E402
from xstab.models import TextGenerator  # noqa: E402

FACTS = ["Tom lives in Rome.", "Ida lives in Oslo.", "Eva lives in Lima."]
X = {"question": "Where does Ida live?", "passages": FACTS}
QUESTIONS = [X | {"question": f"Where does {name} live?"} for name in ("Tom", "Ida", "Eva")]
SURE = 0.9999
# The client calls the completions API so.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")


def planted(choose, chance=SURE):
    """Answers with the town that `choose` picks from the question and the (person, town) of each passage."""

    def model(text):
        if not text.endswith("Answer:"):
            return {END: 1.0}
        town = choose(text.partition("Question:")[2], re.findall(r"(\w+) lives in (\w+)", text))
        return {town: chance, "unknown": 1 - chance} if town else {"unknown": 1.0}

    return model


def right_passage(question, facts):
    return next((town for person, town in facts if person in question), None)


def first_passage(question, facts):
    return facts[0][1] if facts else None


READER = planted(right_passage)
GAIN = special.logit(SURE) - special.logit(UNLIKELY)


def test_the_scores_are_those_of_the_servers_probabilities():
    with serving(READER) as (server, client):
        explanation = xstab.explain(TextGenerator("reader", client=client), X)
    assert explanation.answer == "Oslo"
    np.testing.assert_allclose(explanation.values, [0, GAIN, 0], atol=1e-9)
    assert {request["model"] for request in server.answered} == {"reader"}


def test_a_served_model_agrees_with_the_same_model_run_locally():
    torch = pytest.importorskip("torch")
    pytest.importorskip("transformers")
    from tiny_transformers import VOCABULARY, tiny_language_model, tiny_tokenizer

    model, tokenizer = tiny_language_model("llama").eval(), tiny_tokenizer("llama")

    def next_words(text):
        with torch.no_grad():
            chances = model(tokenizer(text, return_tensors="pt").input_ids).logits[0, -1].softmax(-1)
        return dict(zip(VOCABULARY, chances.tolist(), strict=True))

    x = {"question": "is", "passages": ["a good film", "dull"], "answer": "not very good"}
    options = {"template": "{passages} but {question}", "max_new_tokens": 1}
    with serving(next_words) as (_, client):
        served = xstab.explain(TextGenerator("tiny", client=client, **options), x)
    np.testing.assert_allclose(served.values, xstab.explain(TextGenerator(model, tokenizer, **options), x).values, 1e-3)


def test_requests_run_concurrently_within_the_cap():
    with serving(READER) as (server, client):
        generator = TextGenerator("reader", client=client, max_concurrency=3)
        server.delay = 0.05
        generator([X | {"question": f"Ida, {number}?", "answer": "Oslo"} for number in range(9)])
    assert 1 < server.most_busy <= 3


def test_rate_limits_and_timeouts_are_waited_out():
    with serving(READER) as (server, client):
        server.faults.extend([429, None, "slow", None, None, None, None, None, 429, 429, 429, 429, 503])
        explanation = xstab.explain(TextGenerator("reader", client=client.with_options(timeout=1)), X)
    np.testing.assert_allclose(explanation.values, [0, GAIN, 0], atol=1e-9)
    assert not server.faults


def test_a_failure_loses_no_finished_work():
    with serving(READER) as (server, client):
        generator = TextGenerator("reader", client=client.with_options(max_retries=0))
        server.faults.extend([None] * 9)
        server.lasting_fault = 500
        with pytest.raises(openai.InternalServerError):
            xstab.explain(generator, X)
        server.lasting_fault = None
        np.testing.assert_allclose(xstab.explain(generator, X).values, [0, GAIN, 0], atol=1e-9)
    prompts = [(request["prompt"], "echo" in request) for request in server.answered]
    assert len(prompts) == len(set(prompts))


def each(edit):
    return lambda logprobs: {name: edit(column) for name, column in logprobs.items()}


def unscored(logprobs):
    return logprobs | {"token_logprobs": [None] * len(logprobs["tokens"])}


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda logprobs: None, "returns no log-probabilities"),
        (each(lambda column: column[-1:]), "ignores echo"),
        (each(lambda column: column[:-2]), "leave out some"),
        (each(lambda column: column[5:]), "beyond its window"),
        (unscored, "no log-probability for some of the answer's tokens"),
    ],
)
def test_a_server_that_cannot_score_is_refused(fault, cause):
    with serving(lambda text: {"Oslo": 0.9, END: 0.1}) as (server, client):
        server.lasting_fault = fault
        with pytest.raises(ValueError, match=f"The server cannot score this answer: .*{cause}"):
            xstab.explain(TextGenerator("reader", client=client, max_new_tokens=1), X)


def test_log_probabilities_that_are_one_place_off_are_refused():
    with serving(READER) as (server, client):
        # As llama-cpp-python gives them for a prompt without a start token.
        server.lasting_fault = lambda logprobs: (
            logprobs | {name: [*logprobs[name][1:], logprobs[name][-1]] for name in ("token_logprobs", "top_logprobs")}
        )
        server.model = lambda text: {"Oslo": 0.9, END: 0.1} if text.endswith((":", "the")) else {END: 1.0}
        with pytest.raises(ValueError, match="belong to other tokens"):
            xstab.explain(TextGenerator("reader", client=client), X)


def test_one_short_reply_among_good_ones_is_asked_again():
    with serving(READER) as (server, client):
        server.faults.extend([None] * 8 + [each(lambda column: column[:-1])])
        explanation = xstab.explain(TextGenerator("reader", client=client), X)
    np.testing.assert_allclose(explanation.values, [0, GAIN, 0], atol=1e-9)


def test_a_client_cannot_be_asynchronous_or_travel():
    with serving(READER) as (_, client):
        with pytest.raises(TypeError, match="max_concurrency"):
            pickle.dumps(TextGenerator("reader", client=client))
        with pytest.raises(TypeError, match="client must be"):
            TextGenerator("reader", client=openai.AsyncOpenAI(base_url=client.base_url, api_key="unused"))


def test_duplicates_are_named_and_the_view_escapes_text():
    x = X | {"passages": ["<b>Tom</b> pays $5.", FACTS[1], "ida  lives in oslo"]}
    with serving(READER) as (_, client):
        explanation = xstab.explain(TextGenerator("reader", client=client), x)
    assert "Passages 1 and 2 are duplicates" in repr(explanation)
    page = explanation._repr_html_()
    assert all(part in page for part in ("&lt;b&gt;Tom", ">Oslo<", X["question"], "Duplicates text of passage 1"))
    assert "<b>" not in page


def audit(model, inputs=QUESTIONS, temperature=0, **options):
    with serving(model) as (_, client):
        return xstab.audit(TextGenerator("planted", client=client, temperature=temperature), inputs, rng=0, **options)


def row(report, source):
    return report.sources().set_index("source").loc[source]


def test_a_model_that_answers_from_the_first_passage_is_fragile_under_order(tmp_path):
    report = audit(planted(first_passage))
    assert report.verdict == "order"
    # Four of the five other orders of three passages begin with another one.
    assert row(report, "order").answer_changed == pytest.approx(0.8, abs=0.2)
    assert row(report, "order").top_citation_changed == row(report, "order").answer_changed
    assert "input" not in set(report.sources().source)
    with pytest.raises(AssertionError, match="order"):
        report.require()
    report.save(tmp_path / "audit.json")
    assert str(xstab.Audit.load(tmp_path / "audit.json")) == str(report)
    assert not any(word in report.to_html() for word in ("Rome", "Ida"))


@pytest.mark.parametrize("features", [None, Sentences()])
def test_a_model_that_finds_the_right_passage_anywhere_is_stable(features):
    report = audit(READER, features=features)
    assert (report.verdict, report.untested) == ("stable", ("rewording",))
    assert row(report, "order")[["change", "answer_changed", "top_citation_changed"]].tolist() == pytest.approx([0] * 3)


def test_each_rewording_is_tried_once():
    rewordings = ["Where is Ida's home?", "Ida lives where?", "In which town is Ida?", "Where does Tom's wife live?"]
    report = audit(READER, [X | {"rewordings": rewordings}, QUESTIONS[0]])
    assert row(report, "rewording").answer_changed == row(report, "rewording").top_citation_changed == 0.25
    assert report.verdict == "rewording"


def test_sampling_is_a_source_unless_the_temperature_is_zero():
    unsure = planted(right_passage, chance=0.55)
    report = audit(unsure, temperature=None)
    assert report.verdict == "sampling"
    assert row(report, "sampling").answer_changed == pytest.approx(0.45, abs=0.25)
    assert audit(unsure).verdict == "stable"


def test_a_given_answer_is_not_blamed_on_the_order():
    report = audit(READER, [X | {"answer": "Oslo indeed"}])
    assert row(report, "order").answer_changed == 0
    assert "is not the one that the model generates" in " ".join(str(report).split())


def test_an_answer_that_needs_no_passage_comes_from_memory():
    knows_ida = planted(lambda question, facts: "Oslo" if "Ida" in question else right_passage(question, facts))
    assert audit(knows_ida, [X]).verdict == "memory"
    mixed = audit(knows_ida)
    assert mixed.verdict == "stable"
    assert "memory" in str(mixed)


def test_no_passage_is_certified_for_an_answer_from_memory():
    def surer_beside_tom(text):
        return planted(lambda question, facts: "Oslo", chance=0.9 if "Tom" in text else 0.8)(text)

    with serving(surer_beside_tom) as (_, client):
        certificate = xstab.certify(TextGenerator("planted", client=client), X, k=1)
    assert certificate.explanation.values[0] > 0.5
    assert (certificate.certain, certificate.undecided) == ((), ())
    assert "nothing to cite" in str(certificate)


def test_a_citation_that_moves_between_duplicates_has_not_changed():
    report = audit(READER, [x | {"passages": [*FACTS, FACTS[1]]} for x in QUESTIONS[1:]])
    assert row(report, "order").top_citation_changed == 0
    assert "Passages 1 and 3 are duplicates" in " ".join(str(report).split())


def test_another_version_of_the_model_answers_for_itself():
    with serving(READER) as (_, client), serving(planted(first_passage)) as (_, next_client):
        model, newer = (TextGenerator("planted", client=one, temperature=0) for one in (client, next_client))
        report = xstab.audit(model, QUESTIONS, retrained=[newer], sources=["retraining"], rng=0)
    assert row(report, "retraining").answer_changed == pytest.approx(2 / 3)
