"""What each job was allocated, and the cluster that its log names."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("allocated_cpus", sa.Double))
    op.add_column("jobs", sa.Column("allocated_gpus", sa.Double))
    op.add_column("jobs", sa.Column("cluster", sa.Text))
