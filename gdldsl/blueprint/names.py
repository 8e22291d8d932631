"""How a spec's names appear in the generated module."""

import keyword

RESERVED_SUFFIXES = ("_batch", "_mask", "_size")

# Listed here, since compiling must not import torch. A test compares it with the real class.
_MODULE_ATTRIBUTES = """
    T_destination add_module apply bfloat16 buffers call_super_init children compile cpu cuda
    double dump_patches eval extra_repr float forward get_buffer get_extra_state get_parameter
    get_submodule half ipu load_state_dict modules mtia named_buffers named_children
    named_modules named_parameters parameters register_backward_hook register_buffer
    register_forward_hook register_forward_pre_hook register_full_backward_hook
    register_full_backward_pre_hook register_load_state_dict_post_hook
    register_load_state_dict_pre_hook register_module register_parameter
    register_state_dict_post_hook register_state_dict_pre_hook requires_grad_ set_extra_state
    set_submodule share_memory state_dict to to_empty train training type xpu zero_grad
"""
MODULE_ATTRIBUTES = frozenset(_MODULE_ATTRIBUTES.split())
MODEL_ATTRIBUTES = MODULE_ATTRIBUTES | {"external_features", "external_widths"}


def attribute(stage: str) -> str:
    """The model's attribute for a stage: its name, unless Python or `nn.Module` has that."""
    return f"_stage_{stage}" if stage in MODEL_ATTRIBUTES or keyword.iskeyword(stage) else stage


def batch_argument(set_name: str) -> str:
    return f"{set_name}_batch"
