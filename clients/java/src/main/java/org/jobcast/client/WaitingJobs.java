package org.jobcast.client;

import java.util.List;

/** One page of a system's waiting jobs, in queue order. */
public record WaitingJobs(
        int total,
        int offset,
        List<JobForecast> jobs) {

    static WaitingJobs read(Fields fields) {
        return new WaitingJobs(
                fields.count("total").orElseThrow(),
                fields.count("offset").orElseThrow(),
                fields.objects("jobs", JobForecast::read));
    }
}
