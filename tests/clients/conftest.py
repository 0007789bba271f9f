from tests.service.fixtures import car, client, http, url  # noqa: F401
