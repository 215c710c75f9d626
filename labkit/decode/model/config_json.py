"""A model's config.json, as other libraries and the budget read it."""

from typing import Any

from labkit.decode.model.config import Config


def config_json(config: Config) -> dict[str, Any]:
    """Writes `config` as such a model's config.json has it."""
    scaling = None
    if config.rope_scaling:
        factor, low, high, trained = map(float, config.rope_scaling)
        scaling = {"rope_type": "llama3", "factor": factor, "low_freq_factor": low, "high_freq_factor": high}
        scaling["original_max_position_embeddings"] = int(trained)
    return {
        "model_type": config.model_type,
        "hidden_size": config.hidden,
        "num_attention_heads": config.heads,
        "num_key_value_heads": config.kv_heads,
        "head_dim": config.head_dim,
        "num_hidden_layers": config.layers,
        "intermediate_size": config.intermediate,
        "vocab_size": config.vocabulary,
        "max_position_embeddings": config.positions,
        "rope_theta": config.rotary_base,
        "rope_scaling": scaling,
        "rms_norm_eps": config.epsilon,
        "eos_token_id": list(config.end_tokens) or None,
        "attention_bias": "o_proj" in config.biased,
        "mlp_bias": "up_proj" in config.biased,
        "tie_word_embeddings": config.tied,
        **_family_settings(config),
    }


def _family_settings(config: Config) -> dict[str, Any]:
    if config.model_type == "mistral":
        return {"sliding_window": None}
    if config.model_type == "smollm3":
        rotated = [int(layer not in config.unrotated_layers) for layer in range(config.layers)]
        return {"no_rope_layers": rotated, "pad_token_id": None}  # the default is beyond a small vocabulary
    if config.model_type == "granite":
        multipliers = config.multipliers
        return {
            "embedding_multiplier": multipliers.embedding,
            "attention_multiplier": multipliers.scores or config.head_dim**-0.5,
            "residual_multiplier": multipliers.residual,
            "logits_scaling": 1 / multipliers.logits,
        }
    return {}
