/** The client of a jobcast service. It needs only the JDK. */
module org.jobcast.client {
    requires java.net.http;

    exports org.jobcast.client;
}
