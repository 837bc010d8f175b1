"""A Spark application that runs one workload for each line on its standard input."""

import json
import random
import sys
import time
from pathlib import Path

from pyspark.sql import SparkSession
from pyspark.sql import functions as sql

ROWS_PER_TASK = 20_000


def digest(column, rounds):
    for _ in range(rounds):
        column = sql.sha2(column.cast("string"), 512)
    return column


def consume(frame):
    frame.write.format("noop").mode("overwrite").save()


def hashing(spark, seed, tasks, rounds):
    """Every task hashes as many rows."""
    rows = spark.range(0, tasks * ROWS_PER_TASK, numPartitions=tasks)
    consume(rows.select(digest(sql.col("id") + seed, rounds)))


def skewed_join(spark, seed, tasks, rounds, hot_keys=2, times=4):
    """A few keys have `times` as many orders as a whole partition of the others."""
    customers, usual = 20_000, tasks * ROWS_PER_TASK
    hot = sql.array(*map(sql.lit, random.Random(seed).sample(range(customers), hot_keys)))
    row, total = sql.col("id"), usual + hot_keys * times * ROWS_PER_TASK
    key = sql.when(sql.rand(seed) < usual / total, row % customers).otherwise(hot[(row % hot_keys).cast("int")])
    orders = spark.range(0, total, numPartitions=12).select(key.alias("customer"), sql.xxhash64(row).alias("order"))
    names = spark.range(0, customers, numPartitions=1).select(row.alias("customer"), sql.hex(row).alias("name"))
    spark.conf.set("spark.sql.shuffle.partitions", tasks)
    consume(orders.join(names.hint("merge"), "customer").select(digest(sql.concat("order", "name"), rounds)))


def wide_sort(spark, seed, tasks, rounds, wide=(), repeats=300):
    """Every task sorts as many rows, but those of the `wide` partitions do not fit in memory."""
    rows = spark.range(0, tasks * ROWS_PER_TASK, numPartitions=tasks)
    rows = rows.select(digest(sql.col("id") + seed, rounds).alias("key"))
    rows = rows.withColumn("copies", sql.when(sql.spark_partition_id().isin(*wide, -1), repeats).otherwise(1))
    consume(rows.select("key", sql.expr("repeat(key, copies)")).sortWithinPartitions("key"))


def sleeping(spark, seconds, failing=(), hanging=()):
    """Each task sleeps for its entry of `seconds`. The `failing` fail once, and the `hanging` wait for their files."""

    def work(index, _):
        from pyspark import TaskContext

        if index in failing and not TaskContext.get().attemptNumber():
            raise OSError("planted failure")
        time.sleep(seconds[index])
        while str(index) in hanging and not Path(hanging[str(index)]).exists():
            time.sleep(0.05)
        return []

    spark.sparkContext.parallelize([], len(seconds)).mapPartitionsWithIndex(work).count()


def paced(spark, rows, row_s, partitions=None, fails_once=False):
    """Each row takes `row_s`. Task n reads `rows[n]` from a shuffle, unless they are spread over `partitions`."""

    def work(index, part):
        from pyspark import TaskContext

        time.sleep(row_s * len(list(part)))
        if fails_once and not index and not TaskContext.get().attemptNumber():
            raise OSError("planted failure")
        return []

    keys = [task for task, count in enumerate(rows) for _ in range(count)]
    pairs = spark.createDataFrame(list(enumerate(keys)), "row long, key long").coalesce(1)
    spread = (
        pairs.repartition(partitions) if partitions else pairs.repartitionById(len(rows), sql.col("key").cast("int"))
    )
    spread.rdd.mapPartitionsWithIndex(work).count()


def configure(spark, settings):
    for name, value in settings.items():
        spark.conf.set(name, value)


def main():
    builder = SparkSession.builder.appName("jobcast test")
    for name, value in json.loads(sys.argv[1]).items():
        builder = builder.config(name, str(value))
    workloads = {work.__name__: work for work in (hashing, skewed_join, wide_sort, sleeping, paced, configure)}
    with builder.getOrCreate() as spark:
        print(json.dumps(spark.sparkContext.applicationId), flush=True)
        for line in sys.stdin:
            arguments = json.loads(line)
            workload, began = arguments.pop("workload"), time.monotonic()
            spark.sparkContext.setJobDescription(arguments.pop("title", workload))
            workloads[workload](spark, **arguments)
            print(time.monotonic() - began, flush=True)


if __name__ == "__main__":
    main()
