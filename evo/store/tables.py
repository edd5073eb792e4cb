"""The table that holds each kind of row."""

from evo.core import rows

TABLES: dict[type, str] = {
    rows.Setting: "search",
    rows.CandidateRow: "candidates",
    rows.JobRow: "jobs",
    rows.AttemptRow: "attempts",
    rows.MetricRow: "metrics",
    rows.ProxyRow: "proxies",
    rows.AttributeRow: "attributes",
    rows.NoteRow: "notes",
    rows.PredictionRow: "predictions",
    rows.FitRow: "fits",
    rows.CheckpointRow: "checkpoints",
    rows.RequestRow: "requests",
    rows.WorkerRow: "workers",
}
