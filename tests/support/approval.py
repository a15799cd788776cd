from pathlib import Path

APPROVAL_IDS = [
    "approval/approve_refunds_once",
    "approval/deny_never_refunds",
    "approval/cancel_leaves_no_late_refund",
]


def add_approval_evals(project):
    """Puts the shared approval eval in the project, where it runs against the default target."""
    project.write("evals/approval.py", Path(__file__).with_name("approval_evals.py").read_text(encoding="utf-8"))
