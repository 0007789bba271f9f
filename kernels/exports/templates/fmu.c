/*
 * FMI 2.0 co-simulation around model.c. It declares the standard's few types itself, and so needs no header of it.
 *
 * The model steps once a sample, whatever the communication step. At a sample's instant an output is worked out anew
 * from the inputs as they are set. Between instants it is held.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

#ifdef FMI2_FUNCTION_PREFIX
#define JOIN(a, b) a##b
#define PREFIXED(a, b) JOIN(a, b)
#define NAMED(function) PREFIXED(FMI2_FUNCTION_PREFIX, function)
#else
#define NAMED(function) function
#endif
#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED __attribute__((visibility("default")))
#endif
#define FMI(function) EXPORTED int NAMED(function)
#define EACH(index, count) for (size_t index = 0; index != (size_t)(count); index++)

enum { OK = 0, DISCARD = 2, REFUSED = 3, CO_SIMULATION = 1 };

/* The first value reference of each kind of variable. */
enum {
    OUTPUT = MODEL_INPUTS,
    THETA = OUTPUT + MODEL_OUTPUTS,
    START = THETA + MODEL_PARAMETERS,
    END = START + MODEL_STATES
};

typedef struct {
    void (*logger)(void *environment, const char *name, int status, const char *category, const char *format, ...);
    void *(*allocate)(size_t count, size_t size);
    void (*release)(void *memory);
    void (*step_finished)(void *environment, int status);
    void *environment;
} callbacks;

typedef struct {
    model_model model;
    double values[END];
    double phase; /* of a sample since its instant; at 0, the model has yet to take that sample */
    int running, stale;
} simulation;

typedef struct {
    simulation now;
    model_model trial;
    callbacks host;
    char name[64];
} component;

static int refuse(component *c, const char *why)
{
    if (c->host.logger) c->host.logger(c->host.environment, c->name, REFUSED, "logStatusError", "%s", why);
    return REFUSED;
}

static int take_sample(component *c, model_model *model)
{
    double *values = c->now.values;
    if (!c->now.running) {
        memcpy(model->theta, values + THETA, sizeof model->theta);
        EACH(i, MODEL_STATES) model->x[i] = values[START + i];
    }
    if (model_simulate(model, values, values + OUTPUT)) return refuse(c, "The model has no finite value.");
    /* A parameter that is tuned now must not change the step that led here. */
    memcpy(model->theta, values + THETA, sizeof model->theta);
    return OK;
}

EXPORTED const char *NAMED(fmi2GetTypesPlatform)(void) { return "default"; }

EXPORTED const char *NAMED(fmi2GetVersion)(void) { return "2.0"; }

FMI(fmi2Reset)(component *c)
{
    simulation *now = &c->now;
    memset(now, 0, sizeof *now);
    model_init(&now->model);
    EACH(i, MODEL_INPUTS) now->values[i] = now->model.value[i];
    EACH(i, MODEL_PARAMETERS) now->values[THETA + i] = model_theta[i];
    EACH(i, MODEL_STATES) now->values[START + i] = now->model.x[i];
    now->stale = 1;
    return OK;
}

EXPORTED component *NAMED(fmi2Instantiate)(
    const char *name, int type, const char *guid, const char *resources, const callbacks *host, int visible, int logs)
{
    component *c = calloc(1, sizeof *c);
    (void)resources, (void)visible, (void)logs;
    if (!c) return NULL;
    if (host) c->host = *host;
    if (name) strncpy(c->name, name, sizeof c->name - 1);
    if (type != CO_SIMULATION || !guid || strcmp(guid, "$guid")) {
        refuse(c, "This FMU is for co-simulation, and only with the description that it came with.");
        free(c);
        return NULL;
    }
    NAMED(fmi2Reset)(c);
    return c;
}

EXPORTED void NAMED(fmi2FreeInstance)(component *c) { free(c); }

FMI(fmi2GetReal)(component *c, const unsigned *references, size_t count, double *values)
{
    EACH(k, count) {
        if (references[k] >= END) return refuse(c, "No variable has this value reference.");
        if (references[k] >= OUTPUT && references[k] < THETA && c->now.stale && c->now.phase == 0) {
            c->trial = c->now.model;
            if (take_sample(c, &c->trial)) return REFUSED;
            c->now.stale = 0;
        }
        values[k] = c->now.values[references[k]];
    }
    return OK;
}

FMI(fmi2SetReal)(component *c, const unsigned *references, size_t count, const double *values)
{
    EACH(k, count) {
        const unsigned reference = references[k];
        if (reference >= (unsigned)(c->now.running ? START : END) || (reference >= OUTPUT && reference < THETA)) {
            return refuse(c, "Only inputs and parameters can be set, and the states' starts before the first step.");
        }
        c->now.values[reference] = values[k];
        c->now.stale = 1;
    }
    return OK;
}

FMI(fmi2DoStep)(component *c, double time, double step, int is_final)
{
    simulation *now = &c->now;
    double left = step / MODEL_SAMPLE_TIME;
    (void)time, (void)is_final;
    if (!(left >= 0 && left < 1e9)) return refuse(c, "A step must be from 0 to a billion samples long.");
    /* A sample time that was found from timestamps is a little off the round one. */
    if (fabs(left - round(left)) < 1e-2 * fmin(left, 1)) left = round(left);
    while (left > 1e-9) {
        const double part = fmin(left, 1 - now->phase);
        if (now->phase == 0 && take_sample(c, &now->model)) return REFUSED;
        now->running = now->stale = 1;
        now->phase = now->phase + part > 1 - 1e-6 ? 0 : now->phase + part;
        left -= part;
    }
    return OK;
}

FMI(fmi2GetFMUstate)(component *c, simulation **state)
{
    if (!*state && !(*state = malloc(sizeof **state))) return refuse(c, "There is no memory left.");
    **state = c->now;
    return OK;
}

FMI(fmi2SetFMUstate)(component *c, simulation *state)
{
    c->now = *state;
    return OK;
}

FMI(fmi2FreeFMUstate)(component *c, simulation **state)
{
    (void)c;
    if (!state) return OK;
    free(*state);
    *state = NULL;
    return OK;
}

/* What is left needs no work, or is not offered. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

FMI(fmi2SetDebugLogging)(component *c, int logs, size_t count, const char *const *categories) { return OK; }
FMI(fmi2SetupExperiment)(component *c, int is_set, double tolerance, double start, int stops, double stop) { return OK; }
FMI(fmi2EnterInitializationMode)(component *c) { return OK; }
FMI(fmi2ExitInitializationMode)(component *c) { return OK; }
FMI(fmi2Terminate)(component *c) { return OK; }

#define NO_VARIABLES(function, type) \
    FMI(function)(component *c, const unsigned *references, size_t count, type *values) \
    { \
        return count ? refuse(c, "All variables are real.") : OK; \
    }
NO_VARIABLES(fmi2GetInteger, int)
NO_VARIABLES(fmi2GetBoolean, int)
NO_VARIABLES(fmi2GetString, const char *)
NO_VARIABLES(fmi2SetInteger, const int)
NO_VARIABLES(fmi2SetBoolean, const int)
NO_VARIABLES(fmi2SetString, const char *const)

#define NO_STATUS(function, type) \
    FMI(function)(component *c, int kind, type *value) { return DISCARD; }
NO_STATUS(fmi2GetStatus, int)
NO_STATUS(fmi2GetRealStatus, double)
NO_STATUS(fmi2GetIntegerStatus, int)
NO_STATUS(fmi2GetBooleanStatus, int)
NO_STATUS(fmi2GetStringStatus, const char *)

#define NOT_OFFERED(function, ...) \
    FMI(function)(component *c, __VA_ARGS__) { return refuse(c, #function " is not offered."); }
NOT_OFFERED(fmi2SerializedFMUstateSize, void *state, size_t *size)
NOT_OFFERED(fmi2SerializeFMUstate, void *state, char *bytes, size_t size)
NOT_OFFERED(fmi2DeSerializeFMUstate, const char *bytes, size_t size, void **state)
NOT_OFFERED(fmi2SetRealInputDerivatives, const unsigned *references, size_t count, const int *orders, const double *to)
NOT_OFFERED(fmi2GetRealOutputDerivatives, const unsigned *references, size_t count, const int *orders, double *values)
NOT_OFFERED(fmi2GetDirectionalDerivative, const unsigned *unknown, size_t unknowns, const unsigned *known, size_t knowns,
            const double *seeds, double *slopes)
FMI(fmi2CancelStep)(component *c) { return refuse(c, "No step runs in the background."); }
