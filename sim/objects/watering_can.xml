<mujoco model="watering_can">
  <default>
    <default class="watering_can_green"><geom rgba="0.16 0.56 0.22 1"/></default>
    <default class="watering_can_yellow"><geom rgba="0.95 0.78 0.12 1"/></default>
    <default class="watering_can_black"><geom rgba="0.1 0.1 0.11 1"/></default>
    <default class="watering_can_red"><geom rgba="0.8 0.13 0.11 1"/></default>
    <default class="watering_can_white"><geom rgba="0.93 0.92 0.88 1"/></default>
  </default>
  <worldbody>
    <body name="watering_can">
      <!-- Tank, foot ring and filler -->
      <geom class="watering_can_green" type="cylinder" fromto="-0.04 0 0.01 -0.04 0 0.25" size="0.11"/>
      <geom class="watering_can_yellow" type="cylinder" fromto="-0.04 0 0 -0.04 0 0.03" size="0.117"/>
      <geom class="watering_can_black" type="cylinder" fromto="-0.075 0.025 0.24 -0.075 0.025 0.268" size="0.045"/>
      <!-- Spout and rose -->
      <geom class="watering_can_green" type="cylinder" fromto="0.04 0 0.06 0.22 0 0.27" size="0.021"/>
      <geom class="watering_can_yellow" type="cylinder" fromto="0.208 0 0.256 0.228 0 0.279" size="0.035"/>
      <geom class="watering_can_yellow" type="cylinder" fromto="0.226 0 0.277 0.242 0 0.296" size="0.053"/>
      <!-- Rear handle -->
      <geom class="watering_can_green" type="cylinder" fromto="-0.13 0 0.22 -0.24 0 0.22" size="0.014"/>
      <geom class="watering_can_red" type="cylinder" fromto="-0.235 0 0.238 -0.235 0 0.11" size="0.019"/>
      <geom class="watering_can_green" type="cylinder" fromto="-0.24 0 0.118 -0.14 0 0.055" size="0.014"/>
      <!-- Carrying handle -->
      <geom class="watering_can_green" type="box" pos="-0.02 0.09 0.29" size="0.015 0.011 0.055"/>
      <geom class="watering_can_green" type="box" pos="-0.02 -0.09 0.29" size="0.015 0.011 0.055"/>
      <geom class="watering_can_red" type="cylinder" fromto="-0.02 -0.11 0.345 -0.02 0.11 0.345" size="0.02"/>
      <!-- Flower on the right, gauge on the left, patches in front and behind -->
      <geom class="watering_can_white" type="cylinder" fromto="-0.06 -0.08 0.16 -0.068 -0.117 0.16" size="0.045"/>
      <geom class="watering_can_red" type="cylinder" fromto="-0.06 -0.08 0.16 -0.07 -0.125 0.16" size="0.018"/>
      <geom class="watering_can_yellow" type="box" pos="-0.005 0.1 0.14" size="0.018 0.014 0.07" euler="0 0 -20"/>
      <geom class="watering_can_red" type="box" pos="0.048 -0.06 0.19" size="0.012 0.022 0.025" euler="0 0 -35"/>
      <geom class="watering_can_white" type="box" pos="-0.12 0.067 0.09" size="0.012 0.027 0.03" euler="0 0 -40"/>
    </body>
  </worldbody>
</mujoco>
