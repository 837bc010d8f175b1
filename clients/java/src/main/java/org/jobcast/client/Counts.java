package org.jobcast.client;

/** How busy a system or a queue is. */
public record Counts(
        int running,
        int waiting,
        int usedCpus) {

    static Counts read(Fields fields) {
        return new Counts(
                fields.count("running").orElseThrow(),
                fields.count("waiting").orElseThrow(),
                fields.count("used_cpus").orElseThrow());
    }
}
