package org.jobcast.client;

import java.io.IOException;

/** The service refused a request, or sent something that cannot be read. The message is fit to show to a user. */
public final class JobcastException extends IOException {
    private static final long serialVersionUID = 1;

    private final int status;

    JobcastException(int status, String message, Throwable cause) {
        super(message, cause);
        this.status = status;
    }

    /** The HTTP status: 404 for an unknown name, 422 for a wrong value, and 429 or 503 to try again later. */
    public int status() {
        return status;
    }
}
