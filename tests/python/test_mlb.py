"""The MLB models against their statement in PyTorch, on the CPU and on the stand-in GPUs."""

import dataclasses
import json
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import reference
import torch
from peers.mlb import MLB, QuestionEncoder, Settings
from safetensors import safe_open
from standin import Run, needs_standin
from torch.nn import functional

SEED = 3 << 40 | 11
LENGTHS = (1, 7, 3, 26, 2, 9)
NARROW = Settings(embedding=19, question_channels=40, channels=24, attention_channels=32)
PLAIN = dataclasses.replace(NARROW, glimpses=0)


def philox(counter, key):
    """Philox4x32-10 (Salmon et al. 2011), of four arrays of words."""
    a, b, c, d = (np.uint64(word) for word in np.broadcast_arrays(*counter))
    low, keys = 0xFFFFFFFF, [key & 0xFFFFFFFF, key >> 32]
    for _ in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, b = second >> 32 ^ b ^ keys[0], second & low
        c, d = first >> 32 ^ d ^ keys[1], first & low
        keys = [keys[0] + 0x9E3779B9 & low, keys[1] + 0xBB67AE85 & low]
    return np.stack([a, b, c, d], -1)


class SameDropout:
    """Draws as mtrain does in a run's first batch: by layer and sample, with channels last and
    padded to a multiple of 8."""

    PURPOSE = 6

    def __init__(self):
        self.layer = -1

    def __call__(self, x, rate, training):
        self.layer += 1
        if not training:
            return x
        samples, channels, *sides = x.shape
        shape = [samples, *sides, -(-channels // 8) * 8]
        blocks, positions = np.arange(np.prod(shape[1:]) // 4), np.arange(samples)[:, None]
        words = philox([blocks, self.PURPOSE | self.layer << 16, positions, 0], SEED)
        kept = torch.tensor(words.reshape(shape)[..., :channels] >= rate * 2**32)
        return x * kept.movedim(-1, 1) / (1 - rate)


class Quiz:
    """Questions of the given lengths about three images, with words that repeat."""

    def __init__(self, folder, grid, lengths=LENGTHS):
        random = np.random.default_rng(0)
        self.folder, self.lengths = folder, lengths
        self.features = np.maximum(random.normal(0, 3, (3, *grid)), 0).astype(np.float32)
        np.save(folder / "features.npy", self.features)
        (folder / "features.txt").write_text("0\n1\n2\n")
        questions, annotations = [], []
        for i, length in enumerate(lengths):
            text = " ".join(f"w{word}" for word in random.integers(0, 12, length))
            ids, answer = {"question_id": i, "image_id": i % 3}, f"a{i % 5}"
            questions.append(ids | {"question": text + "?"})
            said = {"multiple_choice_answer": answer, "answers": [{"answer": answer}] * 10}
            annotations.append(ids | said | {"question_type": "what", "answer_type": "other"})
        (folder / "questions.json").write_text(json.dumps({"questions": questions}))
        (folder / "annotations.json").write_text(json.dumps({"annotations": annotations}))

    def keys(self, settings):
        return {f"mlb.{key}": value for key, value in dataclasses.asdict(settings).items()} | {
            "data.path": self.folder,
            "data.features": self.folder / "features.npy",
            "data.val_fraction": 0,
            "train.seed": SEED,
            "train.precision": "fp32",
            "train.batch": len(self.lengths),
            "train.micro_batch": len(self.lengths),
        }


class Pass:
    """mtrain's first micro-batch, and PyTorch's model with the same weights, in doubles."""

    def __init__(self, probe, mode, quiz, settings, **changes):
        keys = quiz.keys(settings) | changes
        path = quiz.folder / "probe.safetensors"
        probe(mode, path, "mlb_vqa.ini", *(f"{key}={value}" for key, value in keys.items()))
        with safe_open(path, "pt") as file:
            order = [int(name) for name in file.metadata()["images"].split()]
            self.dump = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        path.unlink()
        self.words = self.dump["words"].flatten(1).long()
        longest = changes.get("questions.max_words", 26)
        assert (self.words > 0).sum(1).tolist() == [min(quiz.lengths[i], longest) for i in order]
        self.features = torch.tensor(quiz.features[[i % 3 for i in order]]).movedim(-1, 1).double()

        weights = reference.with_prefix(self.dump, "weight.")
        words, self.answers = len(weights["seq2vec.embedding.weight"]) - 1, 5
        self.model = MLB(words, self.answers, self.features.shape[1], settings).double()
        self.model.load_state_dict(weights, strict=True)
        self.model.train(mode == "train")

    def logits(self):
        with mock.patch("torch.nn.functional.dropout", SameDropout()):
            return self.model(self.features, self.words)

    def loss_and_gradients(self, autocast=False):
        self.model.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            loss = functional.cross_entropy(self.logits(), self.dump["targets"].flatten().long())
        loss.backward()
        return loss.item(), {name: p.grad.clone() for name, p in self.model.named_parameters()}

    def errors(self):
        """Of the loss, and of each parameter's gradient."""
        loss, gradients = self.loss_and_gradients()
        found = reference.with_prefix(self.dump, "gradient.")
        if self.model.settings.glimpses:  # the softmax cancels it, so mtrain does not train it
            assert gradients.pop("conv_att.bias").abs().max() < 1e-15
        for name in [name for name, gradient in gradients.items() if not gradient.any()]:
            assert self.words.shape[1] == 1 and not found.pop(name).any()
            del gradients[name]
        errors = reference.relative_errors(found, gradients)
        loss_error = abs(self.dump["loss_answer"].item() - loss)
        print(f"loss within {loss_error:.1e}; gradients within {max(errors.values()):.1e}")
        return loss_error, errors


@pytest.mark.parametrize(
    ("settings", "grid", "changes"),
    [
        (PLAIN, (1, 1, 48), {}),
        (NARROW, (3, 5, 45), {}),
        (dataclasses.replace(PLAIN, dropout=0, question_dropout=0), (2, 2, 13), {}),
        (dataclasses.replace(NARROW, glimpses=1), (2, 2, 16), {"questions.max_words": 1}),
        (dataclasses.replace(NARROW, glimpses=8), (2, 3, 16), {"questions.max_words": 5}),
        pytest.param(Settings(glimpses=0), (1, 1, 2048), {}, marks=pytest.mark.long),
        pytest.param(Settings(), (14, 14, 2048), {}, marks=pytest.mark.long),
    ],
    ids=["plain", "attention", "mean", "one_word", "8_glimpses", "full_plain", "full_attention"],
)
def test_losses_and_gradients(tool, tmp_path, settings, grid, changes):
    run = Pass(tool("probe"), "train", Quiz(tmp_path, grid), settings, **changes)
    loss_error, errors = run.errors()
    assert loss_error <= 1e-5
    assert all(error <= 1e-4 for error in errors.values()), errors


def test_bf16_gradients_are_as_good_as_autocast(tool, tmp_path):
    if "avx512_bf16" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("this processor has no bf16")
    quiz = Quiz(tmp_path, (3, 5, 45))
    run = Pass(tool("probe"), "train", quiz, NARROW, **{"train.precision": "bf16"})
    ours, exact = run.errors()[1], run.loss_and_gradients()[1]
    run.model, run.features = run.model.float(), run.features.float()
    theirs = reference.relative_errors(run.loss_and_gradients(autocast=True)[1], exact)
    print(f"at most {max(ours[name] / theirs[name] for name in ours):.2f} of autocast's error")
    assert all(ours[name] <= 2 * theirs[name] for name in ours), (ours, theirs)


@pytest.mark.parametrize("settings", [PLAIN, NARROW], ids=["plain", "attention"])
def test_answers_and_attention_outside_training(tool, tmp_path, settings):
    run = Pass(tool("probe"), "eval", Quiz(tmp_path, (3, 5, 45)), settings)
    found = run.dump["answers"].flatten(1)[:, : run.answers]
    assert (found - run.logits()).abs().max() <= 1e-5
    if settings.glimpses:
        expected = run.model.attention(run.features, run.model.seq2vec(run.words))
        assert torch.allclose(run.dump["attention"].flatten(1, 2).double(), expected.mT, 1e-5, 0)


def test_the_statements_encoder_is_pytorchs_gru_over_packed_questions():
    torch.manual_seed(0)
    encoder = QuestionEncoder(9, NARROW).double().eval()
    gru = torch.nn.GRU(NARROW.embedding, NARROW.question_channels).double()
    products = encoder.products
    gru.load_state_dict(
        {
            "weight_ih_l0": torch.cat([products["i" + gate].weight for gate in "rin"]),
            "weight_hh_l0": torch.cat([products["h" + gate].weight for gate in "rin"]),
            "bias_ih_l0": torch.cat([products["i" + gate].bias for gate in "rin"]),
            "bias_hh_l0": torch.zeros(3 * NARROW.question_channels),
        }
    )
    questions = [torch.randint(1, 10, (length,)) for length in LENGTHS]
    vectors = [encoder.embedding(words) for words in questions]
    _, last = gru(torch.nn.utils.rnn.pack_sequence(vectors, enforce_sorted=False))
    padded = torch.nn.utils.rnn.pad_sequence(questions, batch_first=True)
    assert (encoder(padded) - last[0]).abs().max() < 1e-12


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    """Three steps of three micro-batches."""
    quiz = Quiz(tmp_path_factory.mktemp("quiz"), (2, 3, 21), lengths=(1, 4, 3, 6, 2, 2))
    steps = {"train.steps": 3, "train.micro_batch": 2, "train.lr": 0.003, "eval.every": "never"}

    def run(flags, settings, precision="fp32", **machine):
        keys = quiz.keys(settings) | steps | {"train.precision": precision}
        folder = tmp_path_factory.mktemp("mlb") / "run"
        return Run(folder, flags, keys, config="mlb_vqa.ini", **machine)

    return run


def assert_same_course(run, expected, tolerance):
    assert len(run.steps) == 3
    for step, other in zip(run.steps, expected.steps, strict=True):
        for key in ("loss", "grad_norm"):
            assert step[key] == pytest.approx(other[key], rel=tolerance)


@needs_standin
@pytest.mark.parametrize(
    "settings", [pytest.param(PLAIN, marks=pytest.mark.long), NARROW], ids=["plain", "attention"]
)
def test_gpus_match_the_cpu_and_give_the_same_bytes_in_any_number(train, settings):
    run = train("--gpus 0,1", settings)
    assert_same_course(run, train("--cpus 1", settings), 1e-4)
    assert run.checkpoint == train("--gpus 2", settings, order="reverse").checkpoint


@needs_standin
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_16_bits_stay_near_fp32(train, precision):
    assert_same_course(train("--gpus 0", NARROW, precision), train("--cpus 1", NARROW), 0.02)
