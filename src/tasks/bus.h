/* The part of a back end that moves data between pinned host memory and the device. */
#ifndef EVS_TASKS_BUS_H
#define EVS_TASKS_BUS_H

#include "base/portable.h"

/* Each runs its work in order, and knows of the others only through events. */
typedef enum evs_queue {
    EVS_QUEUE_WORK, /* the context's stream */
    EVS_QUEUE_IN,   /* copies to the device */
    EVS_QUEUE_OUT   /* copies to the host */
} evs_queue;

enum { EVS_BUS_EVENTS = 257 };

/* The two queues for copies, and the events. Each back end has its own definition. */
typedef struct evs_queues evs_queues;

typedef struct evs_bus {
    evs_status (*pin)(evs_context *context, void *memory, size_t bytes);
    void (*unpin)(evs_context *context, void *memory); /* it first waits for the device */
    bool (*is_pinned)(evs_context *context, const void *address);

    /* After a failure too, the caller closes what is there. Closing waits for the copies. */
    evs_status (*open)(evs_context *context, evs_queues **queues);
    void (*close)(evs_context *context, evs_queues *queues);
    evs_status (*drain)(evs_context *context, evs_queues *queues);

    evs_status (*copy)(evs_context *context, evs_queues *queues, evs_queue queue, void *to,
                       const void *from, size_t bytes);
    evs_status (*signal)(evs_context *context, evs_queues *queues, evs_queue queue, int event);
    /* The queue waits for the latest signal so far. The host doesn't. */
    evs_status (*await)(evs_context *context, evs_queues *queues, evs_queue queue, int event);
} evs_bus;

#endif
