package org.jobcast.client;

import java.time.Duration;
import java.util.Optional;

/**
 * How the first forecasts fared of the jobs that started in a window, in one queue or, without one, in the whole
 * system. The compared jobs are those for which the scheduler had an estimate too.
 */
public record TrackRecord(
        Optional<String> queue,
        Duration window,
        int jobs,
        Errors errors,
        double coverage,
        int comparedJobs,
        Optional<Errors> comparedErrors,
        Optional<Errors> schedulerErrors) {

    static TrackRecord read(Fields fields) {
        return new TrackRecord(
                fields.text("queue"),
                fields.duration("window_s").orElseThrow(),
                fields.count("jobs").orElseThrow(),
                fields.object("errors", Errors::read).orElseThrow(),
                fields.number("coverage").orElseThrow(),
                fields.count("compared_jobs").orElseThrow(),
                fields.object("compared_errors", Errors::read),
                fields.object("scheduler_errors", Errors::read));
    }
}
