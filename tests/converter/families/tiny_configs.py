"""Small configurations of any model type, with every kind of layer and sides of whole blocks."""

import copy
import functools
import re

import torch
import transformers
from names import is_matrix, pattern_of
from recipes import SETTINGS, VARIANTS
from transformers.models.auto import modeling_auto

VOCABULARY = 640
MOST_PARAMETERS = 140_000_000
LAYER_COUNTS = (2, 4, 6, 8, 12, 24, 10_000)

# The first rule that matches a field's name gives its largest value.
COUNTS = {
    r"(.*_)?vocab_size(_.*)?|vocab_offset|.*_vocab|make_ngram_vocab.*": VOCABULARY,
    r".*experts_per_tok(en)?|moe_(top)?_?k|top_k_experts|num_selected_experts": 2,
    r"(.*_)?(num|n)_(local_|routed_)?experts|zero_expert_num": 4,
    r"n_group|topk_group|num_expert_group|first_k_dense_replace|num_dense_layers": 1,
    r"max_(position_embeddings|seq_len)|n_positions|model_max_length": 2048,
    r"num_filters": 8,
    r"base_channels": 32,
    r"n?_?(num_)?codebooks|num_quantizers|num_code_groups": 4,
}
# And here its value. Two blocks to a side, so that a misplaced scale shows.
WIDTHS = {
    r"(mamba_(n|num)_heads|n_mamba_heads)": 8,
    r"mamba_(d_head|head_?dim)": 64,
    r"qk_head_dim": 256,
    r"(.*_)?(head_dim|head_size|d_head|dim_head|d_kv|kv_channels|lora_rank)": 128,
    r"(.*_)?(heads?|num_query_groups|o_groups)": 2,
    r"(.*_)?(intermediate|ffn|ff|mlp|feed_?forward|inner|moe)(_.*)?_(size|dim)(_mlp)?": 384,
    r"d_ff|dff|dim_ff|d_inner|n_inner|(.*_)?dim_feedforward|.*linear_units|share_expert_dim": 384,
    r"(.*_)?(hidden_(size|dim)|embed_dim|embedding_(size|dim)|emb_dim|proj_dim)": 256,
    r"d_model|n_embd|dim|lru_width|(.*_)?(projection|output)_dim|d_latents": 256,
}
LAYERS = r"(.*_)?(n_layer|layers|depth|num_blocks)|num_layers_per_stack"


@functools.cache
def auto_classes(model_type):
    """The auto class for each model class of this type."""
    found = {}
    config_class = transformers.CONFIG_MAPPING[model_type]
    for name, auto in vars(modeling_auto).items():
        if name.startswith("Auto") and config_class in getattr(auto, "_model_mapping", ()):
            classes = auto._model_mapping[config_class]
            found.setdefault(classes[0] if isinstance(classes, tuple) else classes, auto)
    return found


def model_types():
    names = [value for key, value in vars(modeling_auto).items() if re.match("MODEL_.*NAMES", key)]
    known = transformers.CONFIG_MAPPING
    return sorted({name for mapping in names for name in mapping if name in known})


def skeleton(model_class, config):
    config = copy.deepcopy(config)
    if model_class.config_class is config.sub_configs.get("text_config"):
        config = config.text_config
    with torch.device("meta"):
        return model_class._from_config(config)


def by_rule(rules, key):
    return next((value for rule, value in rules.items() if re.fullmatch(rule, key)), None)


def each_level(change, fields):
    nested = {k: each_level(change, v) for k, v in fields.items() if isinstance(v, dict)}
    return change(fields | nested)


def with_small_counts(fields):
    def small(key, value):
        if isinstance(value, list) and re.search("token_ids?$|experts$|moe_topk", key):
            return [small(key, item) for item in value]
        if type(value) is not int:
            return value
        if re.search("(_id|_ids|token_index|mask_index)$", key) and value >= VOCABULARY:
            return VOCABULARY - 1 - value % 61
        return min(value, by_rule(COUNTS, key) or value)

    return {key: small(str(key), value) for key, value in fields.items()}


def with_small_widths(fields):
    if any(isinstance(fields.get(key), list | tuple) for key in ("depths", "hidden_sizes")):
        return fields  # Each stage has its own width, and the later ones are whole blocks.
    changed = {}
    for key, value in fields.items():
        if (width := by_rule(WIDTHS, str(key))) and value:
            if type(value) is int and value > 1:
                changed[key] = width
            elif isinstance(value, list) and "intermediate" in key:
                changed[key] = [width] * len(value)
    return fields | changed


def with_few_layers(fields, most):
    """Lists with an item for each layer keep one layer of each kind."""
    fields = dict(fields)
    for key, count in list(fields.items()):
        if key == "depths" and isinstance(count, list | tuple):
            fields[key] = [min(n, most) if type(n) is int else n for n in count]
        if type(count) is not int or count <= most or not re.fullmatch(LAYERS, str(key)):
            continue
        if key == "num_layers" and "depths" in fields:  # It counts stages, which differ in width.
            continue
        lists = {k: v for k, v in fields.items() if isinstance(v, list | tuple) and len(v) == count}
        kinds = [repr([items[n] for items in lists.values()]) for n in range(count)]
        chosen = sorted(sorted(range(count), key=lambda n: kinds.index(kinds[n]) != n)[:most])
        fields |= {k: [items[n] for n in chosen] for k, items in lists.items()}
        fields[key] = most
        if own := fields.get("per_layer_config"):
            own = {int(n): value for n, value in own.items()}
            fields["per_layer_config"] = {str(i): own[n] for i, n in enumerate(chosen) if n in own}
    return fields


def merged(fields, changes):
    """A nested config with a model_type of its own takes the old one's place."""
    result = dict(fields)
    for key, value in changes.items():
        merges = isinstance(value, dict) and "model_type" not in value and result.get(key)
        result[key] = merged(result[key], value) if merges else value
    return result


def make_config(model_type, fields):
    return transformers.CONFIG_MAPPING[model_type].from_dict(copy.deepcopy(fields))


def patterns_of(model):
    return {pattern_of(name) for name, value in model.state_dict().items() if is_matrix(value)}


def main_class(model_type):
    """The class that such a model is usually saved from."""
    order = ["ConditionalGeneration", "CausalLM", "LMHead", "PreTraining", "MaskedLM", "For", ""]
    config_class = transformers.CONFIG_MAPPING[model_type]
    return min(
        auto_classes(model_type),
        key=lambda c: (
            c.config_class is not config_class,
            [w in c.__name__ for w in order].index(1),
        ),
    )


def shrink(model_type, settings):
    """`settings` hold both before and after, so that derived fields follow and rules give way."""
    model_class = main_class(model_type)
    default = make_config(model_type, settings).to_dict()
    counted = each_level(with_small_counts, default)
    late = {k: v for k, v in settings.items() if not (isinstance(v, dict) and "model_type" in v)}
    failure = None
    for fields in (each_level(with_small_widths, counted), counted, default):
        every_pattern = None
        for most in (LAYER_COUNTS[-1], *LAYER_COUNTS):
            try:
                few = each_level(lambda level, most=most: with_few_layers(level, most), fields)
                config = make_config(model_type, merged(few, late))
                model = skeleton(model_class, config)
            except Exception as error:
                failure = failure or error
                if every_pattern is None:
                    break
                continue
            if every_pattern is None:
                every_pattern = patterns_of(model)
            elif patterns_of(model) >= every_pattern:
                if model.num_parameters() <= MOST_PARAMETERS:
                    return config
                failure = failure or ValueError(f"{model.num_parameters()} parameters")
                break
    raise failure


def tiny_configs(model_type):
    """The usual configuration first, then those that have other matrices."""
    settings = SETTINGS.get(model_type, {})
    variants = [{}, *VARIANTS.get(model_type, [])]
    return [shrink(model_type, merged(settings, variant)) for variant in variants]
