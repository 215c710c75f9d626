#pragma once

#ifndef WIDTH      // the host defines it. This is for a file that is compiled by itself
#define WIDTH 16u  // the most tokens in a pass
#endif
