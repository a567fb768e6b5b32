<?php
// A plug-in that loads what many do: WordPress's own libraries, unminified, and inline code that needs them.
add_action('wp_enqueue_scripts', function () {
    wp_enqueue_style('icons', includes_url('css/dashicons.css'));
    wp_enqueue_style('controls', includes_url('css/buttons.css'));
    wp_enqueue_script('whole-jquery', includes_url('js/jquery/jquery.js'));
    wp_enqueue_script('whole-underscore', includes_url('js/underscore.js'));
    wp_enqueue_script('whole-backbone', includes_url('js/backbone.js'), ['whole-jquery', 'whole-underscore']);
    $code = 'jQuery(() => jQuery("#trial").text(_.template("<%= n %>")(new Backbone.Model({ n: 6 * 7 }).toJSON())))';
    wp_add_inline_script('whole-backbone', $code);
});

add_action('wp_footer', function () {
    $image = includes_url('images/w-logo-blue.png');
    echo "<p class='wp-core-ui'><a id='trial' class='button dashicons dashicons-yes'></a><img srcset='$image 1x' alt=''></p>";
}, 1);
