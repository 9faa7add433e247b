"""A small language model in training, for the GPU tests and the benchmark."""

import contextlib
import importlib
from typing import Any

# PyTorch is optional, so the type checker must not need it.
torch: Any = importlib.import_module("torch")

VOCABULARY, WIDTH, HEADS, LAYERS, LONGEST = 8192, 512, 8, 4, 256


class Training:
    """Seeded. Built on the host, which does the slow imports; start() is the first use of CUDA."""

    def __init__(self, batch: int, deterministic: bool, device: str = "cuda") -> None:
        self.batch, self.deterministic, self.device = batch, deterministic, device
        self.steps = 0
        nn = torch.nn
        torch.manual_seed(7)
        if deterministic:
            torch.use_deterministic_algorithms(True)
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.layers = [
            nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, batch_first=True, norm_first=True)
            for _ in range(LAYERS)
        ]
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY))
        self.model = nn.ModuleList([self.embedding, *self.layers, self.head])
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=3e-4)
        self.text = torch.randint(VOCABULARY, (8, batch, LONGEST + 1))

    def start(self) -> None:
        self.model.to(self.device)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=3e-4)
        self.text = self.text.to(self.device)

    def attention(self) -> Any:
        if not self.deterministic:
            return contextlib.nullcontext()
        attention = importlib.import_module("torch.nn.attention")
        return attention.sdpa_kernel(attention.SDPBackend.MATH)

    def step(self, length: int = LONGEST) -> Any:
        """Queue one step on sequences of this length, and return its loss as a tensor."""
        text = self.text[self.steps % len(self.text), :, : length + 1]
        self.steps += 1
        mask = torch.nn.Transformer.generate_square_subsequent_mask(length, device=self.device)
        with torch.autocast(self.device, torch.bfloat16), self.attention():
            state = self.embedding(text[:, :-1])
            for layer in self.layers:
                state = layer(state, src_mask=mask, is_causal=True)
            scores = self.head(state).flatten(0, 1)
            loss = torch.nn.functional.cross_entropy(scores, text[:, 1:].flatten())
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach()
