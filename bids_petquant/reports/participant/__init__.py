"""The participant's report, drawn from the output folder alone."""

from bids_petquant.reports.participant.report import write_participant_report

__all__ = ["write_participant_report"]
