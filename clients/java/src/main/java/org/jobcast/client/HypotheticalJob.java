package org.jobcast.client;

import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** A job that has not been submitted, and how to rank queues for it. With no location, all queues are ranked. */
public final class HypotheticalJob {
    private final Map<String, Object> job = new HashMap<>();
    private final List<Map<String, String>> locations = new ArrayList<>();
    private final Map<String, Object> question = new HashMap<>(Map.of("job", job, "locations", locations));

    public HypotheticalJob(int cpus, Duration limit) {
        job.put("cpus", cpus);
        job.put("limit_s", limit.toSeconds());
    }

    public HypotheticalJob nodes(int nodes) {
        job.put("nodes", nodes);
        return this;
    }

    public HypotheticalJob gpus(int gpus) {
        job.put("gpus", gpus);
        return this;
    }

    public HypotheticalJob memoryPerNodeMb(long megabytes) {
        job.put("memory_per_node_mb", megabytes);
        return this;
    }

    /** Adds every queue of a system. */
    public HypotheticalJob at(String system) {
        locations.add(Map.of("system", system));
        return this;
    }

    public HypotheticalJob at(String system, String queue) {
        locations.add(Map.of("system", system, "queue", queue));
        return this;
    }

    /** The chance that each interval holds the outcome, from 0.01 to 0.99. The default is 0.9. */
    public HypotheticalJob confidence(double confidence) {
        question.put("confidence", confidence);
        return this;
    }

    /** Also asks for the chance of each start and finish by this time. */
    public HypotheticalJob by(Instant deadline) {
        question.put("by", deadline.getEpochSecond());
        return this;
    }

    /** Cuts the ranking into groups numbered from 1. */
    public HypotheticalJob inGroups(int groups) {
        return format("group", groups, List.of());
    }

    /** Cuts the ranking into groups with these names, fastest first. With none, they are Fast, Medium and Slow. */
    public HypotheticalJob inLabelledGroups(String... labels) {
        return format("labels", null, List.of(labels));
    }

    /** Cuts the ranking into Blue, Yellow and Red. */
    public HypotheticalJob inColours() {
        return format("colour", null, List.of());
    }

    String toJson() {
        return Json.write(question);
    }

    private HypotheticalJob format(String name, Integer groups, List<String> labels) {
        question.put("format", name);
        question.put("groups", groups);
        question.put("labels", labels);
        return this;
    }
}
