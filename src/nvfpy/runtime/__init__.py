"""Arrays in and out, streams and launching. Only this package talks to the driver."""
