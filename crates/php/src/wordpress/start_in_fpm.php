<?php

namespace Forecourt;

/** The file that PHP would have run in the place of this one: by the nearest `.user.ini`, or else by `php.ini`. */
function displaced_file(): string
{
    [$root, $name] = [$_SERVER['DOCUMENT_ROOT'] ?? '', ini_get('user_ini.filename')];
    $folder = dirname($_SERVER['SCRIPT_FILENAME']);
    for (; $name && strlen($folder) >= max(strlen($root), 2); $folder = dirname($folder)) {
        $settings = @is_file("$folder/$name") ? @parse_ini_file("$folder/$name") : [];
        if (isset($settings['auto_prepend_file'])) {
            return (string) $settings['auto_prepend_file'];
        }
    }
    return (string) get_cfg_var('auto_prepend_file');
}

if (isset($_SERVER['FORECOURT_SITE'])) {
    (new Reporter($_SERVER['FORECOURT_SITE']))->start();
}

// Outside any function, since its variables must be global.
if (displaced_file() !== '') {
    require displaced_file();
}
