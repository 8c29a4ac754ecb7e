from importlib.util import find_spec

import pytest

from flash_eval_pipeline_tests.support.needs import need
from flash_eval_pipeline_tests.training.feedback_set import feedback

# Like Mistral's, it shows the system prompt only while the last message is the user's.
_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}[INST] "
    "{% if loop.last and messages[0].role == 'system' %}{{ messages[0].content }}\n\n{% endif %}{{ m.content }}[/INST]"
    "{% elif m.role == 'assistant' %} {{ m.content }}{{ eos_token }}{% endif %}{% endfor %}"
)


@pytest.fixture(scope="session")
def train_extra():
    need(all(map(find_spec, ("torch", "transformers", "peft", "trl"))), "the train extra")


@pytest.fixture(scope="session")
def tiny_model(train_extra, tmp_path_factory):
    """The folder of a two-layer Llama with random weights, which trains in seconds."""
    import tokenizers
    import transformers

    folder, marks = tmp_path_factory.mktemp("models") / "tiny", ["<s>", "</s>", "[INST]", "[/INST]"]
    pieces = tokenizers.ByteLevelBPETokenizer()
    texts = [row[field] for row in feedback() for field in ("prompt", "output")]
    pieces.train_from_iterator(texts, vocab_size=500, special_tokens=marks, show_progress=False)
    core = tokenizers.Tokenizer.from_str(pieces.to_str())
    core.post_processor = tokenizers.processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", chat_template=_TEMPLATE
    )
    tokenizer.save_pretrained(folder)
    transformers.set_seed(0)
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer), bos_token_id=0, eos_token_id=1, initializer_range=0.2, **shape
    )
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    return folder
