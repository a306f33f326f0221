_base_ = "tiny_config.py"

custom_imports = dict(imports=["act.modules", "fault_injection"])
custom_hooks = [dict(type="InjectFault")]
