"""The audit: all seven desiderata. Like the checker, it treats a module as a black box."""

from gdldsl.audit.auditor import audit_model
from gdldsl.audit.findings import Audit, Check, Desideratum

__all__ = ["Audit", "Check", "Desideratum", "audit_model"]
