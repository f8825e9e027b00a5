"""MLB (Kim et al. 2017) in PyTorch, with the parameter names that mtrain and vqa.pytorch use.

A model takes features [n, channels, height, width] and word ids [n, length], which count from 1
and are padded with 0 at the end. It gives each answer's logit.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional


@dataclass(frozen=True)
class Settings:
    """The keys of [mlb]."""

    embedding: int = 620
    question_channels: int = 2400
    channels: int = 1200
    glimpses: int = 4
    attention_channels: int = 1200
    dropout: float = 0.5
    question_dropout: float = 0.25


class QuestionEncoder(nn.Module):
    """A GRU whose six products each drop the same inputs at every step."""

    def __init__(self, words: int, settings: Settings) -> None:
        super().__init__()
        self.rate, self.size = settings.question_dropout, settings.question_channels
        self.embedding = nn.Embedding(words + 1, settings.embedding, padding_idx=0)
        self.products = {
            f"{source}{gate}": nn.Linear(inputs, self.size, bias=source == "i")
            for source, inputs in (("i", settings.embedding), ("h", self.size))
            for gate in "rin"
        }
        cell = nn.ModuleDict({f"weight_{key}": layer for key, layer in self.products.items()})
        self.rnn = nn.ModuleDict({"gru_cell": cell})

    def forward(self, words: Tensor) -> Tensor:
        vectors = self.embedding(words)
        masks = {
            key: functional.dropout(
                vectors.new_ones(len(words), layer.in_features), self.rate, self.training
            )
            for key, layer in self.products.items()
        }
        states = [vectors.new_zeros(len(words), self.size)]
        for vector in vectors.unbind(1):
            terms = {
                key: layer((vector if key[0] == "i" else states[-1]) * masks[key])
                for key, layer in self.products.items()
            }
            reset = torch.sigmoid(terms["ir"] + terms["hr"])
            keep = torch.sigmoid(terms["ii"] + terms["hi"])
            new = torch.tanh(terms["in"] + reset * terms["hn"])
            states.append((1 - keep) * new + keep * states[-1])
        return torch.stack(states)[(words > 0).sum(1), torch.arange(len(words))]


class MLB(nn.Module):
    def __init__(self, words: int, answers: int, features: int, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        question, channels = settings.question_channels, settings.channels
        joint = channels * max(settings.glimpses, 1)
        self.seq2vec = QuestionEncoder(words, settings)
        if settings.glimpses:
            self.conv_v_att = nn.Conv2d(features, settings.attention_channels, 1)
            self.linear_q_att = nn.Linear(question, settings.attention_channels)
            self.conv_att = nn.Conv2d(settings.attention_channels, settings.glimpses, 1)
            self.list_linear_v_fusion = nn.ModuleList(
                nn.Linear(features, channels) for _ in range(settings.glimpses)
            )
            self.linear_q_fusion = nn.Linear(question, joint)
        else:
            self.fusion = nn.ModuleDict(
                {"linear_v": nn.Linear(features, joint), "linear_q": nn.Linear(question, joint)}
            )
        self.linear_classif = nn.Linear(joint, answers)

    def after_dropout(self, layer: nn.Module, x: Tensor) -> Tensor:
        result: Tensor = layer(functional.dropout(x, self.settings.dropout, self.training))
        return result

    def project(self, layer: nn.Module, x: Tensor) -> Tensor:
        return self.after_dropout(layer, x).tanh()

    def attention(self, features: Tensor, question: Tensor) -> Tensor:
        """[n, glimpses, cells]"""
        cells = self.project(self.conv_v_att, features)
        joint = cells * self.project(self.linear_q_att, question)[:, :, None, None]
        return self.after_dropout(self.conv_att, joint.tanh()).flatten(2).softmax(2)

    def forward(self, features: Tensor, words: Tensor) -> Tensor:
        question = self.seq2vec(words)
        if self.settings.glimpses:
            glimpses = self.attention(features, question) @ features.flatten(2).transpose(1, 2)
            layers = enumerate(self.list_linear_v_fusion)
            picture = torch.cat([self.project(layer, glimpses[:, i]) for i, layer in layers], 1)
            asked = self.project(self.linear_q_fusion, question)
        else:
            picture = self.project(self.fusion["linear_v"], features.mean((2, 3)))
            asked = self.project(self.fusion["linear_q"], question)
        return self.after_dropout(self.linear_classif, (picture * asked).tanh())
